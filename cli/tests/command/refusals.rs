//! Inputs that the command cannot read get a sentence that says what to do.

use crate::support::{Folder, TRACING};

#[test]
fn a_file_of_another_format_is_named() {
    let folder = Folder::with(&[("t", TRACING)]);
    folder.ok("export t -o t.pftrace");
    folder.ok("export t -o t.parquet");
    for (name, bytes) in [
        ("t.xplane.pb", &b"\n\xd2\x8f\x03\x08\x01\x12\x09/host:CPU\x1a\x80\x01"[..]),
        ("t.sqlite", b"SQLite format 3\0\x10\0\x01\x01"),
        ("t.nsys-rep", b"NVIDIA Tegra Profiler Report 2024\n\0\x01"),
    ] {
        std::fs::write(folder.path(name), bytes).unwrap();
    }
    for (name, words) in [
        ("t.pftrace", "such as Perfetto's: give the trace"),
        ("t.parquet", "a Parquet table"),
        ("t.xplane.pb", "an XPlane, from JAX or TensorFlow: give"),
        ("t.sqlite", "as Nsight Systems writes them: give"),
        ("t.nsys-rep", "as Nsight Systems writes them: give"),
    ] {
        for command in ["report", "explain", "export -o out.json", "merge -o out.json t"] {
            folder.refuses(&format!("{command} {name}"), words);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_input_that_is_too_large_for_the_memory_is_refused() {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let spans = r#"{"name":"a","ph":"X","ts":1,"dur":0},"#.repeat(10_000);
    for arguments in ["report -", "explain -"] {
        let mut command = Command::new("sh");
        let script = format!("ulimit -d 40000 && exec \"$0\" {arguments}");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_opscope")]);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"[").unwrap();
        let _ = (0..300).try_for_each(|_| input.write_all(spans.as_bytes()));
        drop(input);
        let ran = crate::support::Ran::from(child.wait_with_output().unwrap());
        assert!(ran.status == 2 && ran.err.contains("it is too large for the"), "{}", ran.err);
    }
}
