//! Signals and process groups.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{
    SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Signals, SignalsInfo};

const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM];
const INTERRUPTING: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Linux's code for a signal that no process sent, such as a terminal's Ctrl-C.
const FROM_KERNEL: i32 = 0x80;
/// systemd and Slurm signal a job's processes one by one, and `timeout` signals its child and then its group. This is
/// how long they get to reach the witness.
const SENDERS_TIME: Duration = Duration::from_millis(50);
/// How long a job gets to end by itself, once it has been asked to.
const TIME_TO_END: Duration = Duration::from_secs(2);

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

/// Whether a signal is in one of a process's sets, such as `SigIgn`. It is false if the system does not say.
fn is_in_set(process: &str, set: &str, signal: Signal) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix(set)?.strip_prefix(':'));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    mask >> (signal as i32 - 1) & 1 == 1
}

/// Signals that are ignored here get no handler. A program inherits an ignored signal but not a handler, so a handler
/// would undo `nohup` for it.
fn not_ignored(signals: &[Signal]) -> Vec<i32> {
    signals.iter().filter(|&&it| !is_in_set("self", "SigIgn", it)).map(|&it| it as i32).collect()
}

/// From here on, the user can end a report or an export that takes too long.
fn stop_catching() -> io::Result<()> {
    for signal in not_ignored(&INTERRUPTING) {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    Ok(())
}

/// Tells a signal that was sent to this process alone from one that was sent to its whole group or job, and so to the
/// program too. Nothing in a signal says which it is. The witness is an idle process beside the program, with its
/// signals blocked, so that any that reach it stay pending where they can be seen. It ends when its input does.
struct Witness(Child);

impl Witness {
    fn start() -> Option<Self> {
        let mask = SigSet::from_iter(PASSED_ON).thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
        let child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        let _ = mask.thread_set_mask();
        child.ok().map(Self)
    }

    fn has_seen(&self, signal: Signal) -> bool {
        is_in_set(&self.0.id().to_string(), "ShdPnd", signal)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs a program that gets each signal once, and gives its status as a shell does.
pub fn run_in_foreground(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<u8> {
    let wanted = not_ignored(&PASSED_ON).into_iter().chain([SIGCHLD]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    let mut witness = Witness::start();
    let mut child = spawn()?;
    loop {
        // Until this call has reaped the program, its id cannot be reused, so it is safe to send signals to that id.
        if let Some(status) = child.try_wait()? {
            stop_catching()?;
            return Ok(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
        }
        let mut received = Vec::from_iter(signals.wait().filter(|it| it.si_signo != SIGCHLD));
        if received.is_empty() {
            continue;
        }
        std::thread::sleep(SENDERS_TIME);
        // A signal stays pending in a witness for good, so the next ones need a new witness.
        let seen_by = std::mem::replace(&mut witness, Witness::start());
        received.extend(signals.pending().filter(|it| it.si_signo != SIGCHLD));
        let is_in_group = getpgid(Some(pid_of(&child))) == Ok(getpgrp());
        for info in received {
            let Ok(signal) = Signal::try_from(info.si_signo) else { continue };
            let is_typed = info.si_code == FROM_KERNEL && [SIGINT, SIGQUIT].contains(&signal);
            let is_for_all = is_typed || seen_by.as_ref().is_some_and(|it| it.has_seen(signal));
            if !(is_for_all && is_in_group) {
                let _ = kill(pid_of(&child), signal);
            }
        }
    }
}

/// Catches the signals that ask the command to end, so that it can tidy up first.
pub struct Interruptions {
    signals: Signals,
    first: Option<i32>,
}

impl Interruptions {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { signals: Signals::new(not_ignored(&INTERRUPTING))?, first: None })
    }

    pub fn caught(&mut self) -> Option<i32> {
        self.first = self.first.or_else(|| self.signals.pending().next());
        self.first
    }

    /// Ends the command by the signal that was caught, if any.
    pub fn end_if_caught(mut self) {
        if let Some(signal) = self.caught() {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

impl Drop for Interruptions {
    fn drop(&mut self) {
        let _ = stop_catching();
    }
}

/// A program in a process group of its own. If the program still runs when this is dropped, the whole group is ended.
pub struct Job(Child);

impl Job {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self)
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !matches!(self.0.try_wait(), Ok(None)) {
            return;
        }
        // A group's id is not reused for as long as the group has a process.
        let group = pid_of(&self.0);
        let _ = killpg(group, SIGTERM);
        let asked = Instant::now();
        while self.0.try_wait().is_ok() && killpg(group, None).is_ok() {
            if asked.elapsed() >= TIME_TO_END {
                let _ = killpg(group, SIGKILL);
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = self.0.wait();
    }
}
