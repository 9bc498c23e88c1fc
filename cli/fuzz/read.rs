//! Any bytes give an error or a report, which prints and reads back. So does a merged trace.

#![no_main]

use opscope_cli::{Profile, merge_traces};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    opscope_cli::explain_and_export(bytes);
    let mut merged = Vec::new();
    let is_merged = merge_traces(&mut merged, &[bytes]).is_ok();
    let Ok(Profile { report, .. }) = Profile::read(bytes) else { return };
    let _ = (report.to_string(), report.tree().to_string(), report.to_csv());
    let stored = Profile::read(report.to_json().as_bytes()).expect("a report reads back").report;
    assert_eq!((stored.rows.len(), &stored.paths), (report.rows.len(), &report.paths));
    if is_merged {
        let again = Profile::read(&merged[..]).expect("a merged trace reads back").report;
        assert_eq!(again.rows.is_empty(), report.rows.is_empty());
    }
});
