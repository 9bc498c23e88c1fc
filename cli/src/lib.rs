//! The `opscope` command. This library exists for the Python package, the training example, the command's tests and its
//! fuzz target, and is not a stable interface.

// Without the command, much of what reads a trace has no caller.
#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports))]

// Each layer uses only those below it.
#[cfg(feature = "command")]
mod command;

mod explain;
#[cfg(feature = "command")]
mod folder;
#[cfg(feature = "command")]
mod sample;
#[cfg(feature = "command")]
mod write;

mod trace;

mod read;

#[cfg(feature = "command")]
mod output;
mod parallel;
mod progress;

#[cfg(feature = "command")]
#[doc(hidden)]
pub use command::{
    line::{check_arguments, main, run_with},
    merge::merge_traces,
    report::{html_page, load},
};
#[doc(hidden)]
pub use explain::first_findings;
#[doc(hidden)]
pub use read::check_strictly;
#[doc(hidden)]
pub use trace::Profile;

/// Gives a file to `explain` and to the exports that link its calls, for the fuzzers. Errors are expected.
#[cfg(feature = "command")]
#[doc(hidden)]
pub fn explain_and_export(bytes: &[u8]) {
    let bytes = std::rc::Rc::<[u8]>::from(bytes);
    let sources = [read::Source::made(String::new(), move || {
        Ok(Box::new(std::io::Cursor::new(bytes.clone())))
    })];
    let Ok(inputs) = trace::Inputs::new(&sources, &Default::default(), trace::Needs::Events) else {
        return;
    };
    let _ = explain::for_page(&inputs, &explain::Questions::default(), 10);
    let _ = write::parquet::write(&mut std::io::sink(), &inputs);
    let _ = write::pprof::write(&mut std::io::sink(), &inputs, true);
    let _ = command::export::protobuf(&mut std::io::sink(), &inputs, None);
}
