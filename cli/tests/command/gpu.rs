//! `doctor`, and `explain` on a GPU trace of our own, against the stand-in for NVIDIA's libraries.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

#[allow(dead_code)]
#[path = "../../../tests/gpu/stand_in.rs"]
mod stand_in;

use opscope::profile_scope;
use opscope_tests::{advance, clock};
use serde_json::{Value, json};
use stand_in::{Knob, LAUNCH, Nvidia, kernel};

use crate::support::{Folder, PYTORCH, Ran};

fn doctor(options: &str, knob: Option<(Knob, u32)>) -> Ran {
    let folder = Folder::with(&[]);
    stand_in::install(&folder.path(""));
    let mut command = folder.command(format!("doctor {options}").trim());
    command.env("LD_LIBRARY_PATH", folder.path("")).env_remove("OPSCOPE_CUPTI_PATH");
    command.env("OPSCOPE_DIR", "live/job").env("OPSCOPE_TRACE", "users.json");
    command.envs(knob.map(|(knob, value)| ("STAND_IN_KNOB", format!("{},{value}", knob as u32))));
    let ran = command.output().unwrap().into();
    let names = std::fs::read_dir(folder.path("")).unwrap().map(|it| it.unwrap().file_name());
    let is_left = |name: &std::ffi::OsString| {
        ["live", "users", ".opscope"].iter().any(|it| name.to_str().unwrap().starts_with(it))
    };
    assert_eq!(names.filter(is_left).count(), 0);
    ran
}

/// The exit status, and the first letter of each GPU check's status. Also the first of those that is not `ok`.
fn outcome(options: &str, knob: Option<(Knob, u32)>) -> (i32, String, Value) {
    let ran = doctor(format!("-f json {options}").trim(), knob);
    let checks = serde_json::from_str::<Value>(&ran.out).unwrap()["checks"].take();
    let checks = checks.as_array().unwrap();
    let names = Vec::from_iter(checks.iter().map(|it| it["name"].as_str().unwrap()));
    let expected = "clock perf_events live_folder sampling driver cupti kernel allocation nvml graph launch_cost second_recording";
    assert_eq!(names.join(" "), expected);
    assert_eq!([&checks[0]["status"], &checks[2]["status"]], ["ok", "ok"], "{}", ran.out);
    let letters = checks[4..].iter().map(|it| &it["status"].as_str().unwrap()[..1]).collect();
    let first = checks[4..].iter().find(|it| it["status"] != "ok").cloned().unwrap_or_default();
    assert!(first.is_null() || first["remedy"].is_string(), "{first}");
    (ran.status, letters, first)
}

#[track_caller]
fn assert_outcome(knob: (Knob, u32), expected: (i32, &str), said: &str) {
    let (status, letters, first) = outcome("", Some(knob));
    assert_eq!((status, &*letters), expected, "{first}");
    assert!(first["detail"].as_str().unwrap().contains(said), "{first}");
}

#[test]
fn doctor_trusts_a_sound_gpu() {
    assert_eq!(outcome("", None), (0, "oooooooo".to_owned(), Value::Null));
    let said = doctor("", None).out;
    assert!(said.ends_with("can be trusted on this machine.\n"));
    // The stand-in is CUPTI 13.0.
    assert!(said.contains("Update"), "{said}");
}

#[test]
fn doctor_succeeds_with_no_gpu() {
    assert_outcome((Knob::InitStatus, 100), (0, "aaaaaaaa"), "sees no GPU");
    assert!(doctor("", Some((Knob::InitStatus, 100))).out.contains("There is no GPU here"));
}

#[test]
fn doctor_names_each_fault() {
    assert_outcome((Knob::InitStatus, 803), (1, "faaaaaaa"), "cuInit gave");
    assert_outcome((Knob::Version, 999_999), (1, "ofaaaaaa"), "no usable CUPTI");
    assert_outcome((Knob::Taken, 1), (1, "ofaaaaaa"), "has taken CUPTI");
    assert_outcome((Knob::Slowdown, 50), (1, "oofoofof"), "20.0 ms was recorded as 30.0 ms");
    assert_outcome((Knob::Dropped, 3), (1, "oofooooo"), "3 records");
    assert_outcome((Knob::ClockLead, 2_000_000_000), (1, "oofoofof"), "ahead of the host's");
    assert_outcome((Knob::Hidden, 1), (0, "ooooaooo"), "a container hides it");
    assert!(doctor("", Some((Knob::Slowdown, 50))).out.contains("Do not trust"));
}

#[test]
fn doctor_outlives_a_crash_and_a_hang() {
    assert_outcome((Knob::AbortIn, 1), (1, "ooooooof"), "SIGABRT");
    // The first kernel then runs for over an hour.
    let (status, letters, first) = outcome("--time-limit 2", Some((Knob::Slowdown, 20_000_000)));
    assert_eq!((status, letters.matches('f').count()), (1, 1));
    assert!(first["detail"].as_str().unwrap().contains("had not ended after 2 s"), "{first}");
}

#[test]
fn doctor_fails_a_folder_that_cannot_be_made() {
    let ran = doctor("--dir nvidia.c/live", None);
    assert!(ran.status == 1 && ran.out.contains("FAILED  live_folder"), "{}", ran.out);
}

#[test]
fn the_path_follows_a_read_back_to_the_kernels_that_it_waited_for() {
    const MS: u64 = 1_000_000;
    const COPY_TO_HOST: u32 = 279;
    let folder = Folder::with(&[]);
    let Some(nvidia) = Nvidia::load() else {
        stand_in::install(&folder.path(""));
        let mut child = stand_in::this_program_again(&folder.path(""));
        let ran = Ran::from(child.arg("the_path_follows_a_read_back").output().unwrap());
        return assert!(ran.out.contains("1 passed"), "{}", ran.out);
    };
    let profiler = clock::config().trace(folder.path("gpu.opscope")).start().unwrap();
    {
        profile_scope!("producer");
        advance(MS);
        nvidia.call(LAUNCH, &[], 1);
        nvidia.record(&kernel(c"slow", 1, 7, (MS, 51 * MS)), false);
    }
    {
        profile_scope!("read_back");
        nvidia.callback(COPY_TO_HOST, None, &[], 0, 2);
        nvidia.record(&kernel(c"copy", 2, 7, (51 * MS, 53 * MS)), false);
        advance(52 * MS);
        nvidia.callback(COPY_TO_HOST, Some(0), &[], 0, 2);
        advance(3 * MS);
    }
    profiler.finish().unwrap();
    assert_eq!(folder.run("export gpu.opscope -o gpu.json").status, 0);
    for file in ["gpu.opscope", "gpu.json"] {
        let explained: Value =
            serde_json::from_str(&folder.run(&format!("explain {file} -f json")).out).unwrap();
        let rows = explained["critical_path"]["rows"].as_array().unwrap().iter();
        assert_eq!(
            Value::from_iter(
                rows.map(|row| json!([row["name"], row["ns"].as_u64().unwrap() / MS]))
            ),
            json!([["slow", 50], ["read_back", 3], ["copy", 2], ["producer", 1]])
        );
    }
}

#[test]
fn kernels_in_another_tools_trace_have_their_launchers() {
    let ran = Folder::with(&[("torch.json", PYTORCH)]).run("report torch.json -f json");
    let gpu = opscope::Report::from_json(&ran.out).unwrap().gpu.unwrap();
    let launchers = gpu.kernels.iter().flat_map(|kernel| {
        kernel.launchers.iter().map(move |it| (&*kernel.name, &*it.name, &*it.path))
    });
    assert_eq!(
        Vec::from_iter(launchers),
        [
            ("gemm<é>", "aten::addmm", "step/aten::linear/aten::addmm"),
            ("Memcpy HtoD", "aten::linear", "step/aten::linear")
        ]
    );
}
