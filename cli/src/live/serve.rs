//! `opscope serve`. It has two pages, which it makes itself: no request names a file.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;

use crate::folder::{Folder, State};
use crate::output::tell;
use crate::view::html;
use crate::view::prometheus::{self, Metrics};

/// More connections than this are closed at once.
const MOST_CONNECTIONS: usize = 64;
const REQUEST_BYTES: usize = 32 << 10;
/// The time allowed for reading a whole request, and for each write of an answer.
const TIMEOUT: Duration = Duration::from_secs(10);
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
}

struct Server {
    state: Mutex<(Folder, Metrics)>,
    is_local: bool,
}

struct Answer {
    status: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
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
    let state = Mutex::new((Folder::new(&options.folder), Metrics::new(options.max_series)));
    let (server, open) =
        (&Server { state, is_local: address.ip().is_loopback() }, &AtomicUsize::new(0));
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
        Self { status, content_type: PLAIN_TEXT, body: format!("{why}\n").into_bytes() }
    }
}

impl Server {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let (deadline, mut bytes, mut length) =
            (Instant::now() + TIMEOUT, vec![0; REQUEST_BYTES], 0);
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
        stream.set_write_timeout(Some(TIMEOUT))?;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes())?;
        stream.write_all(if wants_body { &body } else { &[] })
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
        let path = request.path.and_then(|path| path.split('?').next());
        if !matches!(path, Some("/" | "/metrics")) {
            return Answer::refusal("404 Not Found", "there are only / and /metrics");
        }
        let (folder, metrics) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        folder.refresh();
        if path == Some("/metrics") {
            return Answer {
                status: "200 OK",
                content_type: prometheus::CONTENT_TYPE,
                body: metrics_of(folder, metrics).into_bytes(),
            };
        }
        let mut body = Vec::new();
        let no_trace = anyhow::anyhow!(
            "this page has only sums: take a trace with `opscope capture`, and give that to `opscope report`"
        );
        let name = folder.path.to_string_lossy();
        match html::write(&mut body, &folder.profile(), &[&name], Err(&no_trace)) {
            Ok(()) => Answer { status: "200 OK", content_type: "text/html; charset=utf-8", body },
            Err(error) => Answer::refusal("500 Internal Server Error", &format!("{error:#}")),
        }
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
    let members = folder.members();
    let states = [
        ("running", State::Running),
        ("stopped", State::Stopped),
        ("finished", State::Finished),
        ("died", State::Died),
        ("silent", State::Silent),
    ];
    let counts =
        states.map(|(name, state)| (name, members.iter().filter(|it| it.state == state).count()));
    let counts = [&counts[..], &[("unreadable", folder.faults.len())]].concat();
    metrics.render(members.iter().map(|it| (&it.report, it.state.is_alive())), &counts)
}
