//! `opscope serve`. It has two pages, which it makes itself: no request names a file.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use opscope_format::folder::State;

use crate::folder::{Folder, RunOption, Watcher};
use crate::output::tell;
use crate::write::html;
use crate::write::prometheus::{self, Metrics, Processes};

/// More connections than this are closed at once.
const MOST_CONNECTIONS: usize = 64;
const REQUEST_BYTES: usize = 32 << 10;
/// The time allowed for reading a whole request, and for writing a whole answer.
const READ_TIME: Duration = Duration::from_secs(10);
const WRITE_TIME: Duration = Duration::from_secs(30);
/// How many versions of a page may be on their way to readers. While slow readers hold that many, later readers share
/// the newest.
const MOST_VERSIONS: usize = 3;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Serve a live folder's metrics to Prometheus, and its report to a browser
#[derive(Args)]
#[command(after_help = "\
`/metrics` has the metrics, and `/` the HTML report. There is no password.

Examples:
  opscope serve /dev/shm/job
  opscope serve /dev/shm/job --listen 0.0.0.0:9464      for a Prometheus on another machine")]
pub struct Options {
    /// The folder that the programs were given as OPSCOPE_DIR. It need not exist yet
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// An address and a port; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9464")]
    listen: String,
    /// The most series. Operators past it are added up as `[other]`
    #[arg(long, value_name = "N", default_value_t = prometheus::MOST_SERIES,
        value_parser = clap::value_parser!(u32).range(i64::from(prometheus::FEWEST_SERIES)..))]
    max_series: u32,
    #[command(flatten)]
    run: RunOption,
}

struct Server {
    pages: Mutex<Pages>,
    is_local: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Report,
    Metrics,
}

struct Pages {
    watcher: Watcher,
    option: RunOption,
    most_series: u32,
    /// With the number of the run that they are of, if one is chosen.
    metrics: (Option<u64>, Metrics),
    /// The bodies that are being sent, oldest first.
    on_their_way: Vec<(Page, Weak<Vec<u8>>)>,
}

struct Answer {
    status: &'static str,
    content_type: &'static str,
    body: Arc<Vec<u8>>,
}

pub fn run(options: &Options) -> Result<()> {
    let listener = TcpListener::bind(&options.listen)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    if !options.folder.is_dir() {
        tell("warning", &format!("there is no folder {} yet", options.folder.display()));
    }
    let _ = writeln!(
        io::stdout(),
        "http://{address}/ has the report, and http://{address}/metrics the metrics"
    );
    let pages = Mutex::new(Pages {
        watcher: Watcher::new(&options.folder),
        option: options.run,
        most_series: options.max_series,
        metrics: (None, Metrics::new(options.max_series)),
        on_their_way: Vec::new(),
    });
    let server = &Server { pages, is_local: address.ip().is_loopback() };
    let open = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) if open.load(Relaxed) < MOST_CONNECTIONS => {
                    open.fetch_add(1, Relaxed);
                    scope.spawn(move || {
                        // An error here, such as a client that has gone away, affects only that connection.
                        let _ = server.serve(stream);
                        open.fetch_sub(1, Relaxed);
                    });
                }
                Ok(_) => {}
                // Accepting can fail for a while, for example when the process has no file descriptor left.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    });
    Ok(())
}

impl Answer {
    fn refusal(status: &'static str, why: &str) -> Self {
        Self { status, content_type: PLAIN_TEXT, body: format!("{why}\n").into_bytes().into() }
    }
}

impl Server {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let (deadline, mut bytes, mut length) =
            (Instant::now() + READ_TIME, vec![0; REQUEST_BYTES], 0);
        let (Answer { status, content_type, body }, wants_body) = loop {
            stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
            let more = stream.read(&mut bytes[length..])?;
            length += more;
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&bytes[..length]) {
                Ok(httparse::Status::Complete(_)) => {
                    break (self.answer(&request), request.method != Some("HEAD"));
                }
                Ok(httparse::Status::Partial) if more > 0 => {}
                _ => break (Answer::refusal("400 Bad Request", "this is no HTTP request"), true),
            }
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        let deadline = Instant::now() + WRITE_TIME;
        for mut rest in [head.as_bytes(), if wants_body { &body } else { &[] }] {
            while !rest.is_empty() {
                stream
                    .set_write_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
                rest = &rest[stream.write(rest)?..];
            }
        }
        Ok(())
    }

    fn answer(&self, request: &httparse::Request<'_, '_>) -> Answer {
        let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
        if self.is_local
            && host.is_some_and(|host| !is_local_name(&String::from_utf8_lossy(host.value)))
        {
            return Answer::refusal(
                "403 Forbidden",
                "on the loopback address, ask for `localhost` or for an IP address",
            );
        }
        if !matches!(request.method, Some("GET" | "HEAD")) {
            return Answer::refusal("405 Method Not Allowed", "this server is read-only");
        }
        let (page, content_type) = match request.path.and_then(|path| path.split('?').next()) {
            Some("/") => (Page::Report, "text/html; charset=utf-8"),
            Some("/metrics") => (Page::Metrics, prometheus::CONTENT_TYPE),
            _ => return Answer::refusal("404 Not Found", "there are only / and /metrics"),
        };
        match self.pages.lock().unwrap_or_else(PoisonError::into_inner).body(page) {
            Ok(body) => Answer { status: "200 OK", content_type, body },
            Err(error) => Answer::refusal("500 Internal Server Error", &format!("{error:#}")),
        }
    }
}

impl Pages {
    fn body(&mut self, page: Page) -> Result<Arc<Vec<u8>>> {
        self.on_their_way.retain(|(_, body)| body.strong_count() > 0);
        let mut versions = self.on_their_way.iter().filter(|(kind, _)| *kind == page);
        if let Some(newest) = versions.nth(MOST_VERSIONS - 1).and_then(|(_, body)| body.upgrade()) {
            return Ok(newest);
        }
        let folder = self.watcher.read().choose(self.option)?;
        let mut body = Vec::new();
        if page == Page::Metrics {
            if self.metrics.0 != folder.chosen {
                self.metrics = (folder.chosen, Metrics::new(self.most_series));
            }
            body = metrics_of(&folder, &mut self.metrics.1).into_bytes();
        } else {
            let no_trace = anyhow::anyhow!(
                "this page has only sums: take a trace with `opscope capture`, and give that to `opscope report`"
            );
            let from = html::ReadFrom { names: &[&folder.name()], export_arguments: &[] };
            html::write(&mut body, &folder.profile(), from, Err(&no_trace))?;
        }
        let body = Arc::new(body);
        self.on_their_way.push((page, Arc::downgrade(&body)));
        Ok(body)
    }
}

/// Whether a `Host` header is `localhost` or an IP address. This guards against DNS rebinding, in which a web page
/// points a name of its own at the loopback address and is then allowed to read from it.
fn is_local_name(host: &str) -> bool {
    let has_port = |&(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let name = host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn metrics_of(folder: &Folder, metrics: &mut Metrics) -> String {
    let members = &folder.contents.members;
    let in_state = |state| members.iter().filter(|it| it.state == state).count() as u64;
    let counts = folder.run.counts();
    let processes = Processes {
        states: vec![
            ("running", in_state(State::Running)),
            ("stopped", in_state(State::Stopped)),
            ("finished", counts.finished),
            ("died", counts.died),
            ("silent", in_state(State::Silent)),
            ("unreadable", folder.contents.faults.len() as u64),
        ],
        crashes: counts.died,
    };
    let living = members.iter().filter(|it| it.state.is_alive());
    let living = Vec::from_iter(living.map(|it| (Some(&*it.name), &it.report)));
    metrics.render(&folder.run.by_rank(), &living, Some(processes))
}
