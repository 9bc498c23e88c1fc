//! `opscope run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::export::Export;
use crate::folder::{self, Folder, NOTHING_RECORDED, Part};
use crate::output::tell;
use crate::view;

/// Run a program with a live folder of its own, and report on all its processes however they end
#[derive(Args)]
#[command(after_help = "\
The report goes to standard error. The exit status is the program's, or 128 plus the signal that ended it.

Examples:
  opscope run -- ./train --epochs 3
  opscope run --trace run.pftrace -o report.html -- mpirun -n 4 ./train")]
pub struct Options {
    /// Also write the report here, in the form that its extension names
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep a trace: a name that ends in .opscope, .json, .json.gz, .pftrace or .parquet
    #[arg(long, value_name = "OUT")]
    trace: Option<PathBuf>,
    /// Use this live folder, and keep it [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<u8> {
    let export = options.trace.as_deref().map(|path| Export::to(path, &[])).transpose()?;
    let temporary = || {
        tempfile::Builder::new()
            .prefix("opscope-")
            .tempdir()
            .context("cannot make a temporary folder")
    };
    let mut temporary = options.dir.is_none().then(temporary).transpose()?;
    let path =
        options.dir.as_deref().or(temporary.as_ref().map(|it| it.path())).unwrap_or(Path::new("."));
    let path = &std::path::absolute(path)?;

    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env("OPSCOPE_DIR", path);
    if export.is_some() {
        command.env("OPSCOPE_TRACE", path.join("trace-{host}-{pid}.opscope"));
    }
    let began_unix_ns = folder::unix_ns();
    let status = match signals::run(&mut command) {
        Ok(status) => status,
        Err(error) => {
            tell("error", &format!("cannot run {}: {error}", options.command[0].display()));
            // These are the statuses that a shell would give.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let Err(error) = report(path, began_unix_ns, options, export) else { return Ok(status) };
    temporary.iter_mut().for_each(|it| it.disable_cleanup(true));
    tell("error", &format!("{error:#}; the recording stays in {}", path.display()));
    Ok(if status == 0 { 2 } else { status })
}

fn report(
    path: &Path,
    began_unix_ns: u64,
    options: &Options,
    export: Option<Export>,
) -> Result<()> {
    let mut folder = Folder::new(path);
    folder.refresh();
    // A folder that was given may hold earlier runs.
    folder.forget_before(if options.dir.is_some() { began_unix_ns } else { 0 });
    if folder.members().is_empty() {
        folder.faults.iter().filter(|_| path.exists()).for_each(|fault| tell("warning", fault));
        tell("warning", NOTHING_RECORDED);
        return Ok(());
    }
    let profile = folder.profile();
    let _ = io::stderr().write_all(view::table(&profile).to_string().as_bytes());
    let traces = || folder::traces(&folder, Part::Whole);
    let write = |output| view::write_file(output, &profile, path, traces);
    let written = options.output.as_deref().map_or(Ok(()), write);
    written.and(export.map_or(Ok(()), |export| export.write(traces(), None)))
}

#[cfg(unix)]
mod signals {
    use std::io;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{
        SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
    };
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM];
    /// Linux's code for a signal that no process sent, such as a terminal's Ctrl-C.
    const FROM_KERNEL: i32 = 0x80;

    /// Passes signals on to the program until it ends, and gives its status as a shell does.
    pub fn run(command: &mut Command) -> io::Result<u8> {
        // Signals that are ignored here get no handler. The program inherits an ignored signal but not a handler, so a
        // handler would undo `nohup` for it.
        let ignored = ignored_signals();
        let wanted = PASSED_ON.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.chain([SIGCHLD]))?;
        let mut child = command.spawn()?;
        loop {
            // Until this call has reaped the program, its id cannot be reused, so it is safe to send signals to that
            // id.
            if let Some(status) = child.try_wait()? {
                // From here on, the user can end a report or an export that takes too long.
                for signal in
                    [SIGINT, SIGTERM].into_iter().filter(|it| ignored >> (it - 1) & 1 == 0)
                {
                    signal_hook::flag::register_conditional_default(
                        signal,
                        std::sync::Arc::new(true.into()),
                    )?;
                }
                return Ok(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
            }
            for info in signals.wait() {
                // When these two are typed at a terminal, the terminal has already sent them to the program.
                let is_typed =
                    info.si_code == FROM_KERNEL && [SIGINT, SIGQUIT].contains(&info.si_signo);
                if let Some(signal) = Signal::from_named_raw(info.si_signo)
                    .filter(|_| !is_typed && info.si_signo != SIGCHLD)
                {
                    let _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }

    /// A bit mask of the signals that this process ignores. It is zero if the system does not say.
    fn ignored_signals() -> u64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    }
}

#[cfg(not(unix))]
mod signals {
    pub fn run(command: &mut std::process::Command) -> std::io::Result<u8> {
        Ok(command.status()?.code().and_then(|code| code.try_into().ok()).unwrap_or(1))
    }
}
