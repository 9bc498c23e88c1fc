//! The training example, run as a user runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// An empty folder to run in.
fn folder(test: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("train").join(test);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// `line` is as in a shell: variables, then arguments.
fn train(folder: &Path, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_train"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("OPSCOPE_") {
            command.env_remove(name);
        }
    }
    command.env_remove("COLUMNS");
    for word in line.split(' ') {
        match word.split_once('=') {
            Some((name, value)) if name.starts_with("OPSCOPE_") => command.env(name, value),
            _ => command.arg(word),
        };
    }
    command.current_dir(folder).output().unwrap()
}

fn succeed(folder: &Path, line: &str) -> String {
    let output = train(folder, line);
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn assert_refused(test: &str, cases: &[(&str, &str)]) {
    let folder = folder(test);
    for (line, cause) in cases {
        let output = train(&folder, line);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}: {stderr}");
        assert!(stderr.starts_with("error: ") && stderr.contains(cause), "{line}: {stderr}");
        assert!(!stderr.trim_end().contains(char::is_control), "{line}: {stderr:?}");
        assert!(output.stdout.is_empty(), "{line}: the error must come before the training");
    }
}

#[test]
fn the_loss_falls_and_is_the_same_on_both_engines() {
    let folder = folder("loss");
    let losses = |engine| -> Vec<f32> {
        let stdout = succeed(&folder, &format!("--engine {engine} --epochs 3"));
        assert!(stdout.starts_with(&format!("Training on the {engine} engine")));
        let epochs = stdout.lines().take_while(|line| !line.is_empty());
        epochs.filter_map(|line| Some(line.split_once(" loss ")?.1.parse().unwrap())).collect()
    };
    let naive = losses("naive");
    assert!(naive[0] > naive[1] && naive[1] > naive[2] && naive[2] < naive[0] / 2.0, "{naive:?}");
    assert_eq!(losses("threaded"), naive);
}

#[test]
fn the_variable_picks_the_engine_unless_the_flag_does() {
    let folder = folder("choice");
    assert!(succeed(&folder, "OPSCOPE_ENGINE=naive --epochs 1").contains("the naive engine"));
    let both = succeed(&folder, "OPSCOPE_ENGINE=naive --engine=threaded --epochs 1");
    assert!(both.contains("the threaded engine"));
    assert!(succeed(&folder, "--help").contains("--engine naive|threaded"));
}

#[test]
fn bad_options_are_named() {
    let cases = [
        ("--engine fast", r#"engine "fast": expected naive or threaded"#),
        ("OPSCOPE_ENGINE=fast", r#"OPSCOPE_ENGINE "fast": expected naive or threaded"#),
        ("--engine", "--engine"),
        ("--epochs 0", r#"--epochs "0""#),
        ("--epochs many", r#"--epochs "many""#),
        ("--tarce x.json", "--tarce"),
        ("--\x1b[31m", r"--\u{1b}[31m"),
        ("stray", "stray"),
    ];
    assert_refused("options", &cases);
}

#[cfg(all(feature = "profile", not(opscope_off)))]
mod recorded {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;

    fn json(path: PathBuf) -> Value {
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    #[test]
    fn it_prints_the_table_and_says_how_to_open_the_trace() {
        let folder = folder("defaults");
        let stdout = succeed(&folder, "--epochs 1");
        for expected in ["matmul", "Swish", "trace.json", "https://ui.perfetto.dev"] {
            assert!(stdout.contains(expected), "no {expected} in\n{stdout}");
        }
        let trace = json(folder.join("trace.json"));
        let products = trace.as_array().unwrap().iter().filter(|event| event["name"] == "matmul");
        assert_eq!(products.count(), 16 * 8);
    }

    #[test]
    #[cfg(feature = "findings")]
    fn a_default_run_fits_one_screen_with_its_findings_and_a_file_has_everything() {
        let folder = folder("screen");
        let stdout = succeed(&folder, "--report r.txt");
        assert!(stdout.lines().count() <= 60, "{stdout}");
        assert!(stdout.lines().all(|line| line.chars().count() <= 120), "{stdout}");
        assert!(stdout.contains("\n1. Halving `matmul`"), "{stdout}");
        assert!(stdout.contains("see `opscope report trace.json --long`"), "{stdout}");
        let whole = fs::read_to_string(folder.join("r.txt")).unwrap();
        assert!(whole.contains("\nSoftmaxLoss::body ") && !whole.contains("(and "), "{whole}");
    }

    #[test]
    fn both_engines_give_the_same_rows() {
        let folder = folder("rows");
        let counts = |engine| -> BTreeMap<String, u64> {
            succeed(
                &folder,
                &format!("--engine {engine} --epochs 1 --trace t.json --report r.json"),
            );
            let report = json(folder.join("r.json"));
            assert_eq!(report["lost"]["events"], 0);
            let count = |row: &Value| Some((row["name"].as_str()?.into(), row["count"].as_u64()?));
            report["rows"].as_array().unwrap().iter().map(|row| count(row).unwrap()).collect()
        };
        let naive = counts("naive");
        assert_eq!(counts("threaded"), naive);
        for name in ["Swish", "Swish::body", "Swish::sigmoid", "_backward_Swish::multiply"] {
            assert_eq!(naive[name], 2 * 16, "{name}");
        }
        for name in ["step", "SoftmaxLoss::softmax", "_backward_SoftmaxLoss::body"] {
            assert_eq!(naive[name], 16, "{name}");
        }
        assert!(folder.join("t.json").exists() && !folder.join("trace.json").exists());
    }

    #[test]
    fn unwritable_paths_and_malformed_variables_are_named() {
        let cases = [
            ("--trace missing/t.json", "missing/t.json"),
            ("--report missing/r.json", "missing/r.json"),
            ("--report r.xml", "r.xml"),
            ("OPSCOPE_TRACE=missing/t.json", "missing/t.json"),
            ("OPSCOPE_BUFFER_MB=lots", "OPSCOPE_BUFFER_MB"),
            ("OPSCOPE_ON_FULL=explode", "OPSCOPE_ON_FULL"),
        ];
        assert_refused("paths", &cases);
    }
}
