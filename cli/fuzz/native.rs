//! Any records in a native trace's block give an error or a report, and export as strict JSON. The
//! same bytes are also tried as they are, after a file's header.

#![no_main]

use opscope_cli::{Profile, merge_traces};
use opscope_format::native::fuzzing::pack_blocks;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let header = pack_blocks(&[&[]; 0]);
    for file in [pack_blocks(&[bytes]), [&header, bytes].concat()] {
        opscope_cli::explain_and_export(&file);
        let mut merged = Vec::new();
        if merge_traces(&mut merged, &[&file]).is_ok() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&merged).expect("strict JSON");
            let _ = Profile::from_events(&merged[..]);
        }
        for Profile { report, .. } in
            [Profile::read(&file[..]), Profile::from_events(&file[..])].into_iter().flatten()
        {
            let _ = (report.to_string(), report.tree().to_string(), report.to_csv());
            let stored = Profile::read(report.to_json().as_bytes()).expect("a report reads back");
            assert_eq!(stored.report.paths, report.paths);
        }
    }
});
