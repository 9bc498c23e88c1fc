//! `opscope serve`, and Prometheus's format.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use opscope_tests::eventually;
use serde_json::Value;

use crate::process::{Running, Subject};
use crate::subject::HOSTILE;
use crate::support::{Folder, tool};

/// Gives the status and the body.
fn ask(address: &str, request: &str) -> (u32, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(address: &str, path: &str) -> (u32, String) {
    ask(address, &format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n"))
}

fn serve(folder: &Folder, options: &str) -> (Running, String) {
    let mut server = Running(
        folder.command(&format!("serve live --listen 127.0.0.1:0{options}")).spawn().unwrap(),
    );
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, line.split('/').nth(2).unwrap().to_owned())
}

fn samples(text: &str) -> BTreeMap<String, f64> {
    let lines =
        text.lines().filter(|line| !line.starts_with('#')).map(|it| it.rsplit_once(' ').unwrap());
    lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

const OPS: &str =
    r#"opscope_call_duration_seconds_count{operator="op",domain="default",module="live::subject"}"#;

#[test]
fn no_count_falls_whatever_becomes_of_a_worker() {
    let folder = Folder::empty();
    let ((_server, address), mut before) = (serve(&folder, ""), BTreeMap::<String, f64>::new());
    let mut check = |ops: f64| {
        let now = samples(&get(&address, "/metrics").1);
        let is_counter =
            |series: &&String| series.contains("_total") || series.contains("_duration_");
        before
            .keys()
            .filter(is_counter)
            .for_each(|series| assert!(now[series] >= before[series], "{series}"));
        assert_eq!(now.get(OPS).copied().unwrap_or(0.0), ops);
        before = now;
    };
    check(0.0);
    let mut workers = [(); 3].map(|()| Subject::start(&folder, ""));
    workers.iter_mut().for_each(|it| _ = it.obey("ops 1000"));
    check(3000.0);
    workers.iter_mut().for_each(|it| _ = it.obey("take; ops 1"));
    check(3003.0);
    let [killed, finished, mut last] = workers;
    killed.end_by("ops_and_end 1 kill");
    finished.end_by("ops_and_end 1 exit");
    check(3005.0);
    let own = format!("-{}-", last.pid());
    let others =
        folder.live_files("").into_iter().filter(|it| !it.to_string_lossy().contains(&own));
    others.for_each(|path| std::fs::remove_file(path).unwrap());
    last.obey("ops 5");
    check(3010.0);
    assert_eq!(
        ["running", "died", "finished"]
            .map(|it| before[&format!("opscope_processes{{state=\"{it}\"}}")]),
        [1.0; 3]
    );
}

#[test]
fn only_a_crash_counts_as_one_and_folds_change_no_count() {
    let folder = Folder::empty();
    let (_server, address) = serve(&folder, "");
    let mut parent = Subject::start(&folder, "");
    let mut after = |line: &str| {
        parent.obey(line);
        let now = samples(&get(&address, "/metrics").1);
        [OPS, "opscope_crashes_total", "opscope_processes{state=\"finished\"}"].map(|it| now[it])
    };
    assert_eq!(after("ops 1; workers 10 2 _exit"), [21.0, 0.0, 10.0]);
    assert_eq!(after("workers 50 2 term"), [121.0, 0.0, 60.0]);
    assert_eq!(after("workers 2 1 kill_in_call"), [123.0, 2.0, 60.0]);
    eventually("all are folded", || folder.live_files(".box").len() == 1);
    assert_eq!(after("ops 1"), [124.0, 2.0, 60.0]);
}

#[test]
fn containers_with_one_process_id_have_a_series_each_and_show_their_resident_size() {
    let folder = Folder::empty();
    let mut containers = Vec::new();
    for value in [3, 4] {
        let Some(mut command) = crate::tmpfs::unshare("--pid --fork --kill-child --mount-proc")
        else {
            return;
        };
        command.arg(std::env::current_exe().unwrap()).args(crate::process::SUBJECT);
        let mut subject =
            Subject::of(command.current_dir(folder.path("")).env("OPSCOPE_DIR", "live"));
        subject.obey(&format!("queue {value}; hold weights 100; dump"));
        containers.push(subject);
    }
    let (_server, address) = serve(&folder, "");
    let now = samples(&get(&address, "/metrics").1);
    let values = now
        .iter()
        .filter(|it| it.0.starts_with("opscope_program_value") && it.0.contains("pid=\"1\""));
    assert_eq!(Vec::from_iter(values.map(|it| *it.1)), [3.0, 4.0]);
    let [resident, untracked] = ["resident", "untracked"]
        .map(|it| now[&format!("opscope_memory_{it}_bytes{{device=\"host\"}}")]);
    assert_eq!(resident - untracked, 200.0);
    let top = folder.ok("top live");
    assert!(top.contains("\n(all resident) ") && top.contains("\n(untracked) "), "{top}");
}

#[test]
fn series_stay_under_the_cap_and_lose_no_call() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    let (_server, address) = serve(&folder, " --max-series 500");
    for (names, calls) in [(5, 5.0), (300, 305.0)] {
        subject.obey(&format!("names {names}"));
        let now = samples(&get(&address, "/metrics").1);
        let counted: f64 = now.iter().filter(|it| it.0.contains("_count{")).map(|it| it.1).sum();
        assert!(now.len() <= 500 && now["opscope_series_limit"] == 500.0 && counted == calls);
        assert_eq!(now["opscope_over_series_limit"] > 0.0, names > 5);
    }
}

#[test]
fn readers_that_are_stuck_share_their_pages() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("names 6000");
    let (_server, address) = serve(&folder, " --max-series 1000000");
    // The page is far larger than a socket's buffers, and its length changes with each new name.
    let mut stuck_reader = |index: usize| {
        subject.obey(&format!("names {}", 6001 + index));
        let mut stream = BufReader::new(TcpStream::connect(&address).unwrap());
        stream.get_mut().write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut head = stream.by_ref().lines().map(Result::unwrap);
        (head.find(|line| line.starts_with("Content-Length")).unwrap(), stream)
    };
    let readers = Vec::from_iter((0..8).map(&mut stuck_reader));
    let pages = std::collections::BTreeSet::from_iter(readers.iter().map(|it| &it.0));
    assert_eq!(pages.len(), 3);
}

#[test]
fn it_is_read_only_and_serves_no_file() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 1");
    let (_server, address) = serve(&folder, "");
    let _silent_client = TcpStream::connect(&address).unwrap();
    let (status, page) = get(&address, "/");
    assert!(status == 200 && page.contains("<html") && page.contains("\"inner\""));
    let report = format!("/{}", folder.live_files(".json")[0].file_name().unwrap().display());
    for path in [&*report, "/../stderr", "/metrics/../counts", "//"] {
        assert_eq!(get(&address, path).0, 404, "{path}");
    }
    let requests = [
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("GET /metrics HTTP/1.1\r\nHost: rebound.example\r\n\r\n", 403),
        ("\0\r\n\r\n", 400),
    ];
    requests.into_iter().for_each(|(request, status)| assert_eq!(ask(&address, request).0, status));
    assert_eq!(
        ask(&address, "HEAD /metrics?x HTTP/1.1\r\nHost: localhost:1\r\n\r\n"),
        (200, String::new())
    );
}

#[test]
fn promtool_and_a_real_prometheus_take_the_metrics() {
    let Some((promtool, prometheus)) = tool(&["promtool"]).zip(tool(&["prometheus"])) else {
        return;
    };
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "RANK=3");
    subject.obey("ops 7; serve");
    folder.await_periodic(|it| it.counter("served").is_some());
    let (_server, address) = serve(&folder, "");
    for text in [get(&address, "/metrics").1, folder.ok("report live -f prometheus")] {
        std::fs::write(folder.path("metrics"), &text).unwrap();
        let input = std::fs::File::open(folder.path("metrics")).unwrap();
        let ran = Command::new(promtool).args(["check", "metrics"]).stdin(input).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        assert!(
            ["_flops_total{", "_live_bytes{", "_open_seconds{", "_value{"]
                .iter()
                .all(|it| text.contains(it))
        );
    }

    let job = format!(
        "- job_name: opscope\n  scrape_interval: 500ms\n  static_configs: [targets: ['{address}']]"
    );
    std::fs::write(folder.path("prometheus.yml"), format!("scrape_configs:\n{job}")).unwrap();
    let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new(prometheus);
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={own}"));
    let _prometheus =
        Running(command.current_dir(folder.path("")).stderr(Stdio::null()).spawn().unwrap());
    eventually("Prometheus listens", || TcpStream::connect(&own).is_ok());
    let query = |query: &str| {
        let encoded = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let answer = serde_json::from_str(&get(&own, &format!("/api/v1/query?query={encoded}")).1);
        answer.map_or(Value::Null, |it: Value| it["data"]["result"][0].clone())
    };
    let ops = r#"opscope_call_duration_seconds_count{operator="op",rank="3"}"#;
    eventually("it has scraped", || query(ops)["value"][1] == "7");
    let hostile = query(r#"opscope_self_seconds_total{operator=~"(?s)a .*"}"#);
    assert_eq!(hostile["metric"]["operator"], HOSTILE.replace('\u{1b}', "\\u{1b}"));
    // A request sleeps for 4 ms, which is in the bucket from 2.5 ms up.
    let median = query(
        r#"histogram_quantile(0.5, opscope_call_duration_seconds_bucket{operator="request"})"#,
    );
    assert!(median["value"][1].as_str().unwrap().parse::<f64>().unwrap() > 0.0025);
}
