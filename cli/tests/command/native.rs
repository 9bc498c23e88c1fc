//! The `.opscope` file: every way to write it, and what is left of it after a cut or damage.

use std::io::Read;

use fastrand::Rng;
use opscope::{Config, OnFull, counter, enter_scope, marker};
use opscope_cli::{Profile, merge_traces};
use opscope_format::native::fuzzing::{pack_blocks, unpack_blocks};
use opscope_tests::{Bench, Trace, advance, clock, times};

use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, read, recompute, record_as, refusal};

const BLOCK_MARKER: &[u8] = b"\xf5BLOCK\r\n";

fn calls(count: u64) {
    (0..count).for_each(|_| drop((enter_scope!("outer"), enter_scope!("inner"), advance(3))));
}

/// A block for the start, five that hold 200 events each, and one for the report.
fn five_blocks() -> (Vec<u8>, Vec<usize>) {
    let config = clock::config().flush_period(std::time::Duration::from_secs(3600));
    let (_, bytes) = record_as("run.opscope", config, || {
        for _ in 0..5 {
            (0..100).for_each(|_| {
                opscope::profile_scope!("outer");
                drop((enter_scope!("inner"), advance(3)));
            });
            opscope::dump().unwrap();
        }
    });
    let starts =
        Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(BLOCK_MARKER)));
    // Other tests' counters stand in a block of their own only if there are any.
    let starts = [&starts[..1], &starts[starts.len() - 6..]].concat();
    (bytes, starts)
}

#[test]
fn it_is_written_under_every_policy() {
    for on_full in [OnFull::Drop, OnFull::Wait, OnFull::Ring] {
        let config = Config::new().buffer_mb(1).on_full(on_full);
        let (live, bytes) = record_as("run.OPSCOPE", config, || calls(60_000));
        let kept: u64 = recompute(&bytes).rows.iter().map(|row| row.count).sum();
        assert_eq!((kept + live.lost.events, read(&bytes)), (120_000, live.clone()), "{on_full:?}");
        assert!(on_full != OnFull::Wait || kept == 120_000);
        assert!(on_full != OnFull::Ring || kept < 120_000);
    }
}

#[cfg(unix)]
#[test]
fn it_goes_through_a_pipe_and_is_read_from_one() {
    let (bench, folder) = (Bench::take(), Folder::with(&[]));
    let pipe = bench.path("run.opscope");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    // Opened for writing too, so that neither end waits for the other.
    let keeper = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let mut reading = std::fs::File::open(&pipe).unwrap();
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        reading.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    let profiler = clock::config().gpu(false).on_full(OnFull::Wait).trace(&pipe).start().unwrap();
    calls(20_000);
    let live = profiler.finish().unwrap();
    drop(keeper);
    let bytes = reader.join().unwrap();
    assert_eq!(recompute(&bytes).rows, live.rows);
    assert_eq!(folder.pipe("report - -f json", &bytes).out, live.to_json() + "\n");
}

#[test]
fn appending_and_gzip_are_refused_before_the_file_is_touched() {
    let bench = Bench::take();
    std::fs::write(bench.path("run.opscope"), "earlier").unwrap();
    let error = Config::new().trace(bench.path("run.opscope")).append(true).start().unwrap_err();
    assert!(error.to_string().contains("a .opscope file cannot be appended to"), "{error}");
    assert_eq!(std::fs::read(bench.path("run.opscope")).unwrap(), b"earlier");
    let error = Config::new().trace(bench.path("run.opscope.gz")).start().unwrap_err();
    assert!(error.to_string().contains("compressed already"), "{error}");
}

#[test]
fn exported_json_has_the_events_that_a_json_trace_has() {
    let work = || {
        program(&mut Rng::with_seed(7), 2, 3);
        marker!("mark", scope = process, args(text = "a \"b\" \\", n = -1));
        counter!("native_test", 2.5);
        counter!("native_test", 0.0);
        crate::own::allocate(2);
    };
    // So that both begin with the same counters.
    record_as("warm.json", clock::config(), work);
    let events = |bytes: Vec<u8>| {
        let is_timed = |event: &serde_json::Value| event["ph"] != "M" && event["tid"] != 0;
        let mut events = Vec::from_iter(Trace::parse(bytes).events.into_iter().filter(is_timed));
        // A block has its spans before its other events.
        events.sort_by_cached_key(ToString::to_string);
        events
    };
    let (live, native) = record_as("run.opscope", clock::config(), work);
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("run.opscope"), &native).unwrap();
    assert_eq!(folder.run("export run.opscope -o out.json").err, "");
    let exported = std::fs::read(folder.path("out.json")).unwrap();
    assert_eq!(read(&exported), live);
    assert_eq!(recompute(&native).memory, live.memory);
    assert_eq!(events(exported), events(record_as("trace.json", clock::config(), work).1));
}

#[test]
fn a_cut_file_is_read_up_to_the_cut() {
    let (bytes, starts) = five_blocks();
    for length in 1..16 {
        assert!(refusal(&bytes[..length]).contains("cut short"), "{length}");
    }
    assert!(read(&bytes[..starts[0]]).warnings[0].contains("cut short in the block at byte 16"));
    for length in starts[0] + 1..bytes.len() {
        let report = read(&bytes[..length]);
        let whole_blocks = starts[2..].iter().filter(|&&next| next <= length).count() as u64;
        let found = report.row("outer").map_or(0, |row| row.count);
        assert_eq!(found, 100 * whole_blocks, "{length}");
        let says = |what| report.warnings.iter().any(|warning| warning.contains(what));
        let is_between_blocks = bytes[length..].starts_with(BLOCK_MARKER);
        assert_eq!(says("the file is cut short"), !is_between_blocks, "{length}");
        assert!(says("not finished") || length < starts[1], "{length}");
    }
}

#[test]
fn damage_to_any_byte_costs_its_block_and_no_more() {
    let (bytes, starts) = five_blocks();
    for at in starts[0]..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        let lost = if (starts[1]..starts[6]).contains(&at) { 200 } else { 0 };
        let report = recompute(&damaged);
        let calls = 500 - lost / 2;
        assert_eq!(times(&report, "inner"), (calls, 3 * calls, 3 * calls), "{at}");
        assert_eq!((report.paths[1].parent, report.paths[1].count), (Some(0), calls), "{at}");
        let warning = &report.warnings[0];
        assert!(warning.contains("damaged at bytes"), "{at}: {warning}");
        assert!(warning.contains(&format!(": {lost} events are lost")), "{at}: {warning}");
        // The stored report is exact still, unless the damage is in it.
        assert_eq!(times(&read(&damaged), "inner").0, 500, "{at}");
    }
}

#[test]
fn missing_and_added_bytes_are_stepped_over() {
    let (bytes, starts) = five_blocks();
    let without = |from: usize, to: usize| recompute([&bytes[..from], &bytes[to..]].concat());
    for (report, lost, what) in [
        (without(starts[2], starts[4]), 400, "blocks are missing"),
        (without(starts[2] + 40, starts[2] + 60), 200, "damaged"),
        (without(starts[2] + 40, starts[3] + 10), 400, "damaged"),
        (
            recompute([&bytes[..starts[3]], &[0xf5; 999], &bytes[starts[3]..]].concat()),
            0,
            "damaged",
        ),
    ] {
        assert_eq!(times(&report, "outer").0, 500 - lost / 2);
        let warning = &report.warnings[0];
        assert!(
            warning.contains(what) && warning.ends_with(&format!(": {lost} events are lost")),
            "{warning}"
        );
    }
}

#[test]
fn a_newer_version_is_refused_by_number() {
    let (mut bytes, starts) = five_blocks();
    let cut = bytes[..starts[2] + 40].to_vec();
    bytes[8] = 2;
    for bytes in [[&cut[..], &bytes].concat(), bytes] {
        assert_eq!(
            refusal(bytes),
            "the trace's format version is 2, and this opscope reads up to 1"
        );
    }
}

#[test]
fn files_may_follow_each_other_but_not_repeat() {
    let ((first, starts), (second, _)) = (five_blocks(), five_blocks());
    assert_eq!(times(&recompute([&first[..], &second].concat()), "inner"), (1000, 3000, 3000));
    let block_twice = [&first[..starts[3]], &first[starts[2]..]].concat();
    let expected = "repeats earlier events, which would count twice";
    assert_eq!(refusal(block_twice), format!("the block at byte {} {expected}", starts[3]));
    for between in [&[][..], &second] {
        assert!(refusal([&first, between, &first].concat()).ends_with(expected));
    }
}

#[test]
fn a_span_of_an_unknown_kind_is_skipped_and_one_that_lacks_a_field_is_damage() {
    let with_flags = |flags: u8| {
        let start = [1, 6, 7, 0, 0, 0, 0, 0];
        // Two spans of 5 ticks, of which the second has details.
        let times = [5, 26, 3, 1, 0, 2, 2, 1, 0, 2, 0, 0, 2, 5, 0];
        let spans = [&times[..], &[6, 0, 1, 0b10, 0, 0, 0], &[5, 4, flags, 0, 1, 0]].concat();
        let report = recompute(pack_blocks(&[[&start[..], &spans].concat()]));
        (report.rows[0].count, report.warnings.iter().any(|it| it.contains("damaged")))
    };
    let [scope, unknown_kind, has_flops] = [0, 15, 1 << 4];
    assert_eq!(
        [scope, unknown_kind, has_flops].map(with_flags),
        [(2, false), (1, false), (1, true)]
    );
}

/// A small file could otherwise ask for a tree of many gigabytes.
#[test]
fn a_name_counts_against_the_limit_once_for_each_of_its_paths() {
    let with_paths = |count: u16| {
        let start = [1, 6, 7, 0, 0, 0, 0, 0];
        // Name 1, of 2^20 bytes.
        let name = [3, 0x86, 0x80, 0x40, 1, 0, 0, 0x80, 0x80, 0x40];
        let mut records = [&start[..], &name, &vec![b'x'; 1 << 20]].concat();
        for id in 1..=count {
            let [low, high] = [id as u8 | 0x80, (id >> 7) as u8];
            records.extend([4, 5, low, high, low, high, 1]);
        }
        pack_blocks(&[records])
    };
    assert!(Profile::read(&with_paths(200)[..]).is_ok());
    assert!(refusal(with_paths(300)).contains("names and paths are over the limit"));
}

/// Checksums would stop random damage at the door, so this puts it inside sound blocks.
#[test]
fn malformed_records_give_a_sound_report_or_an_error() {
    let (_, sound) = record_as("run.opscope", clock::config(), || {
        (0..3).for_each(|seed| program(&mut Rng::with_seed(seed), 3, ALL_KINDS));
        crate::own::allocate(1);
        marker!("mark", args(n = 1));
    });
    let blocks = unpack_blocks(&sound);
    let (mut warned, mut changed) = (0, 0);
    for seed in 0..1500 {
        let (mut random, mut blocks) = (Rng::with_seed(seed), blocks.clone());
        let middle = blocks.len() - 2;
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..blocks[middle].len());
            let scrap = [&[][..], &[random.u8(..)], &[0xff; 9]][random.usize(..3)].to_vec();
            blocks[middle].splice(at..at + 1, scrap);
        }
        let bytes = pack_blocks(&blocks);
        let report = Profile::from_events(&bytes[..]).unwrap().report;
        assert_eq!(read(report.to_json()).paths, report.paths, "seed {seed}");
        let mut merged = Vec::new();
        match merge_traces(&mut merged, &[&bytes]) {
            Ok(_) => _ = serde_json::from_slice::<serde::de::IgnoredAny>(&merged).unwrap(),
            Err(error) => {
                assert!(format!("{error:#}").contains("the event"), "seed {seed}: {error:#}")
            }
        }
        warned += u32::from(report.warnings.iter().any(|it| it.contains("damaged")));
        changed += u32::from(report.warnings.is_empty());
    }
    assert!(warned > 200 && changed > 50, "{warned} and {changed}");
}
