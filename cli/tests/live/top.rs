//! `opscope top`, in a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use opscope_tests::eventually;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::process::{Running, Subject};
use crate::support::Folder;

fn cells(count: u16) -> std::num::NonZeroU16 {
    count.try_into().unwrap()
}

struct Terminal {
    master: File,
    parser: Arc<Mutex<vt100::Parser>>,
    top: Running,
}

impl Terminal {
    fn with(folder: &Folder, line: &str) -> Self {
        let master = File::from(
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let slave = || File::options().read(true).write(true).open(&name).unwrap();
        let parser = Arc::new(Mutex::new(vt100::Parser::new(cells(40), cells(120), 0)));
        tcsetwinsize(&master, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        // `setsid` makes it the command's own terminal, whatever this test runs in.
        let mut command = Command::new("setsid");
        command
            .args(["--ctty", env!("CARGO_BIN_EXE_opscope")])
            .args(line.split(' '))
            .current_dir(folder.path(""));
        let top = Running(command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap());
        let (mut output, screen) = (master.try_clone().unwrap(), Arc::clone(&parser));
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                screen.lock().unwrap().process(&bytes[..length]);
            }
        });
        Self { master, parser, top }
    }

    /// Waits for a line with all these words, and gives its cells.
    #[track_caller]
    fn line_with(&self, words: &[&str]) -> Vec<String> {
        let began = std::time::Instant::now();
        loop {
            let screen = self.parser.lock().unwrap().screen().contents();
            if let Some(line) = screen.lines().find(|line| words.iter().all(|it| line.contains(it)))
            {
                return line
                    .split("  ")
                    .map(|it| it.trim().to_owned())
                    .filter(|it| !it.is_empty())
                    .collect();
            }
            assert!(began.elapsed().as_secs() < 60, "no line has {words:?} in\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(cells(rows), cells(columns));
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).unwrap();
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

#[test]
fn it_follows_ranks_that_run_stall_stop_and_end() {
    let folder = Folder::empty();
    let mut terminal = Terminal::with(&folder, "top live");
    terminal.line_with(&["waiting for a recording in live"]);
    let mut ranks = [0, 1, 2].map(|rank| Subject::start(&folder, &format!("RANK={rank}")));
    ranks[0].obey("enter step; enter all_reduce; serve");
    ranks[1].obey("enter step; enter all_reduce; serve");
    ranks[2].obey("enter step; enter load_batch");

    terminal.line_with(&["rank 2", "stalled", "ELSEWHERE", "step/load_batch"]);
    assert_eq!(terminal.line_with(&["rank 0", "step/all_reduce"])[1], "running");
    assert_eq!(terminal.line_with(&["weights"]), ["weights", "host", "6.00 MiB"]);
    // A request sleeps for 4 ms, and so two ranks cannot pass 500 a second.
    let request = terminal.line_with(&["request", "%"]);
    assert!(
        request[1].parse::<f64>().unwrap() <= 500.0 && request[3].ends_with("ms"),
        "{request:?}"
    );
    assert!(terminal.line_with(&["  load_batch", "rank 2, pid"])[2].ends_with(" s"));

    ranks[0].obey("enter just_now");
    ranks[0].signal(libc::SIGSTOP);
    terminal.line_with(&["rank 0", "stopped", "step/all_reduce/just_now"]);
    let [_stopped, second, third] = ranks;
    second.end_by("kill");
    third.end_by("exit");
    terminal.line_with(&["rank 1", "ended: died"]);
    terminal.line_with(&["rank 2", "ended: finished"]);

    terminal.resize(12, 50);
    terminal.line_with(&["more)"]);
    assert!(terminal.is_raw() && terminal.parser.lock().unwrap().screen().alternate_screen());
    terminal.master.write_all(b"q").unwrap();
    assert!(terminal.top.0.wait().unwrap().success() && !terminal.is_raw());
    eventually("the screen is given back", || {
        !terminal.parser.lock().unwrap().screen().alternate_screen()
    });
}

#[test]
fn at_80_by_24_every_table_is_in_view_and_the_keys_sort_and_scroll() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring DUMP_ON=request>1ms");
    subject.obey("names 40; future 30; queue 7; serve");
    folder.await_periodic(|it| it.slow_calls.len() > 3 && it.counter("queue").is_some());
    subject.end_by("kill");
    let mut terminal = Terminal::with(&folder, "top live");
    terminal.resize(24, 80);
    terminal.line_with(&["Operator (", "more)", "Self % ▾"]);
    terminal.line_with(&["Latency", "p99"]);
    assert!(terminal.line_with(&["awaited", "ms"]).last().unwrap().ends_with(" ms"));
    terminal.line_with(&["Slow calls (", "more)", "Took"]);
    assert_eq!(terminal.line_with(&["queue"])[1], "7");
    terminal.line_with(&["Memory by tag", "Live"]);
    terminal.line_with(&["q quit"]);

    let mut press = |keys: &str, words: &[&str]| {
        terminal.master.write_all(keys.as_bytes()).unwrap();
        terminal.line_with(words);
    };
    let (left, down, end) = ("\x1b[D", "\x1b[B", "\x1b[F");
    press(&left.repeat(2), &["Operator (", "more) ▾"]);
    press(&down.repeat(2), &["Operator (2 above, "]);
    press(end, &["name9 "]);
    press("", &["Operator (", "above) ▾"]);
    press(&format!("\t\t{down}"), &["Slow calls (1 above"]);

    let printed = folder.ok("top live --once --sort name");
    let names = crate::support::column(&printed, "Operator");
    assert!(names[..25].is_sorted() && names[25] == "(and", "{printed}");
    let slowest = folder.report("live").slow_calls.swap_remove(0);
    assert!(slowest.name == "request" && slowest.elapsed_ns >= 4_000_000, "{slowest:?}");
}

#[test]
fn once_prints_text_and_obeys_no_name() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 5; serve");
    folder.await_periodic(|it| it.counter("served").is_some());
    let recent = folder.ok("top live --once");
    assert!(recent.contains("\nrequest ") && !recent.contains("\nop "), "{recent}");
    subject.end_by("kill");
    let whole = folder.ok("top live");
    assert!(whole.contains("since the start") && whole.contains("\nop "), "{whole}");
    assert!(whole.contains("\\u{1b}[2J") && !whole.contains('\u{1b}'), "{whole}");
}

#[test]
fn csv_on_a_terminal_obeys_no_name() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("serve");
    folder.await_periodic(|it| it.counter("served").is_some());
    for line in ["report live -f csv", "report live -f csv -o /dev/tty"] {
        Terminal::with(&folder, line).line_with(&["\\u{1b}[2J"]);
    }
    assert!(folder.ok("report live -f csv").contains("\u{1b}[2J"));
}
