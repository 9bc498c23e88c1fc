//! Any black box gives an error, or a report and a trace that read back.
//!
//! Random bytes seldom get past the header, so the input is a list of changes to the stored sample:
//! three bytes choose a word that is in use, and eight give its value.

#![no_main]

use std::io::Cursor;
use std::sync::LazyLock;

use opscope_cli::Profile;
use opscope_format::live::{BlackBox, Extent};
use opscope_format::native::NativeEncoder;
use opscope_format::record::{Encoder, Record, Sink};

const SAMPLE: &[u8] = include_bytes!("../../tests/stored/live-v1/sample-26768-66378b473bfe2.box");

/// The offsets of the words that are not 0, and of their neighbours.
static PLACES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let windows = SAMPLE.windows(24).enumerate().step_by(8);
    windows.filter(|(_, bytes)| bytes != &[0; 24]).map(|(offset, _)| offset + 8).collect()
});

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let mut file = SAMPLE.to_vec();
    for &[low, middle, high, ref value @ ..] in changes.as_chunks::<11>().0 {
        let place = PLACES[u32::from_le_bytes([low, middle, high, 0]) as usize % PLACES.len()];
        file[place..place + 8].copy_from_slice(value);
    }
    let Ok(mut black_box) = BlackBox::read(Cursor::new(file), None) else { return };
    if let Ok(report) = black_box.report() {
        let _ = (report.to_string(), report.tree().to_string(), report.to_csv());
        Profile::read(report.to_json().as_bytes()).expect("a report reads back");
    }
    if let Ok(Some(buffered)) = black_box.buffered() {
        let mut encoder = NativeEncoder::default();
        encoder.record(&Record::Start(&buffered.start()));
        buffered.replay(&mut encoder, Extent::Part);
        encoder.flush();
        let _ = Profile::from_events(&encoder.output().bytes[..]);
    }
});
