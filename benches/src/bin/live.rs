//! What a live folder and the periodic report cost the program, and that neither grows.
//!
//! Usage: `live PATH_TO_OPSCOPE`

use std::error::Error;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opscope::{Config, OnFull, profile_op, profile_scope};
use opscope_benches::{cpu_time, median, peak_rss_mib, per_call, shuffled_rounds};

type Outcome = Result<(), Box<dyn Error>>;

#[inline(never)]
#[profile_op]
fn operator(value: u64) -> u64 {
    black_box(value)
}

fn ring() -> Config {
    Config::new().on_full(OnFull::Ring)
}

/// Each round is a pair of recordings, with and without the folder, so that a drift hits both.
fn ratios(title: &str, folder: &Path) {
    const SPANS: u64 = 1_000_000;
    let without = [Config::new(), ring().trace("/dev/null")];
    let with = [Config::new().dir(folder), ring().dir(folder)];
    print!("{title:24}");
    for pair in without.into_iter().zip(with) {
        let rounds = shuffled_rounds(21, 2, |case| {
            let config = [&pair.0, &pair.1][case].clone().buffer_mb(4);
            let _profiler = config.start().expect("it starts");
            per_call(SPANS, operator);
            per_call(SPANS, operator)
        });
        let ratios = rounds[1].iter().zip(&rounds[0]).map(|(with, without)| with / without);
        print!("{:12.3}", median(ratios.collect()));
    }
    println!();
}

/// Ends with the benchmark, however that ends.
struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn watched(opscope: &str, folder: &Path) -> Outcome {
    // `top` needs a terminal, which `script` provides.
    let top = format!("stty rows 50 cols 160; exec '{opscope}' top '{}'", folder.display());
    let mut script = Command::new("script");
    script.args(["-qec", &top, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut top = Watcher(script.spawn()?);
    let mut serve = Command::new(opscope);
    serve.arg("serve").arg(folder).args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
    let mut serve = Watcher(serve.spawn()?);
    let mut said = BufReader::new(serve.0.stdout.take().ok_or("no stdout")?);
    let line = said.by_ref().lines().next().ok_or("serve said nothing")??;
    let address = line.split("http://").nth(1).and_then(|it| it.split(['/', ' ']).next());
    let (address, is_over) = (address.ok_or(line.clone())?, AtomicBool::new(false));
    let scrape_each_second = || -> std::io::Result<()> {
        while !is_over.load(Relaxed) {
            let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
            write!(stream, "GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
            stream.read_to_string(&mut answer)?;
            assert!(answer.contains("operator"), "{answer}");
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let scraper = scope.spawn(scrape_each_second);
        ratios("with top and serve", folder);
        is_over.store(true, Relaxed);
        scraper.join().expect("it does not panic")
    })?;
    assert!(top.0.try_wait()?.is_none(), "top has ended");
    Ok(top.0.stdin.as_ref().ok_or("no stdin")?.write_all(b"q")?)
}

fn growth(folder: &Path) -> Outcome {
    let names = Vec::from_iter((0..200).map(|layer| format!("decoder.layers.{layer}")));
    let _profiler = ring().dir(folder).start()?;
    println!("{:>10}{:>12}{:>12}", "M spans", "peak MiB", "folder MiB");
    for part in 1..=4 {
        per_call(50_000_000, |index| {
            profile_scope!(names[index as usize % names.len()]);
            index
        });
        let files = std::fs::read_dir(folder)?.filter_map(|it| it.ok()?.metadata().ok());
        let mib = files.map(|it| it.blocks()).sum::<u64>() as f64 / 2048.0;
        println!("{:10}{:12.1}{mib:12.1}", part * 50, peak_rss_mib());
    }
    Ok(())
}

/// The program only sleeps, so all its processor time is the profiler's.
fn periodic_report(folder: &Path) -> Outcome {
    // Long enough for several periods, even where slow reports have stretched them.
    const TIME: Duration = Duration::from_secs(45);
    println!("\n{:>10}  of a core, for the report file", "paths");
    for paths in [200, 10_000] {
        let _profiler = Config::new().report(folder.join("report.json")).start()?;
        (0..paths).for_each(|path| drop(opscope::enter_scope!(format!("layer{path}"))));
        let before = cpu_time();
        std::thread::sleep(TIME);
        println!("{paths:10}{:7.2}%", (cpu_time() - before).div_duration_f64(TIME) * 100.0);
    }
    Ok(())
}

/// The time that `start` takes after a recording with 200 names has ended, which it folds. The folder's summary is as
/// large as that program can make it.
fn fold(folder: &Path) -> Outcome {
    let rounds = shuffled_rounds(101, 2, |case| {
        if case == 0 {
            let _ = std::fs::remove_dir_all(folder.join("empty"));
        }
        let config = Config::new().gpu(false).dir(folder.join(["empty", "used"][case]));
        let began = Instant::now();
        let _profiler = config.start().expect("it starts");
        let time = began.elapsed();
        (0..200).for_each(|layer| drop(opscope::enter_scope!(format!("decoder.layers.{layer}"))));
        time.as_secs_f64() * 1e3
    });
    let kib = folder.join("used/ended.summary.json").metadata()?.len() >> 10;
    let [empty, used] = [0, 1].map(|case| median(rounds[case].clone()));
    println!(
        "\na start takes {empty:.2} ms in an empty folder, and {used:.2} ms with a fold into {kib} KiB"
    );
    Ok(())
}

fn main() -> Outcome {
    let opscope = std::env::args().nth(1).ok_or("usage: live PATH_TO_OPSCOPE")?;
    let tmpfs = tempfile::tempdir_in("/dev/shm")?;
    growth(&tmpfs.path().join("growth"))?;
    std::fs::remove_dir_all(tmpfs.path().join("growth"))?;
    println!("\n{:24}{:>12}{:>12}", "with a folder / without", "statistics", "ring");
    ratios("unwatched", &tmpfs.path().join("live"));
    watched(&opscope, &tmpfs.path().join("live"))?;
    fold(tmpfs.path())?;
    periodic_report(tmpfs.path())
}
