//! Users' text stays text, wherever it goes.

use opscope::{Config, counter, marker, profile_scope};
use opscope_tests::{Bench, record};

fn awkward() -> Vec<String> {
    let short = [
        "quote\"",
        "back\\slash",
        "line\nbreak\r",
        "nul\0",
        "🚀 ünï",
        "\u{1b}[31mred\u{202e}",
        "=1+1",
        "-x",
        "",
    ];
    short.into_iter().map(String::from).chain(["é".repeat(32 << 10)]).collect()
}

#[test]
fn names_arguments_and_thread_names_round_trip() {
    for text in awkward() {
        let thread_name = text.replace('\0', "") + "!";
        let (report, trace) = record(|| {
            let work = || {
                profile_scope!(text, args(text, shown = %text, list = ?[1, 2], nan = f32::NAN, big = u64::MAX));
                marker!(text);
                counter!(text, 1, domain = "text");
                counter!(text, 0, domain = "text");
            };
            let thread = std::thread::Builder::new().name(thread_name.clone());
            std::thread::scope(|threads| {
                thread.spawn_scoped(threads, work).unwrap().join().unwrap()
            });
        });
        let span = &trace.spans()[0];
        let args = serde_json::json!({"text": text, "shown": text, "list": "[1, 2]", "nan": "NaN", "big": u64::MAX});
        assert_eq!((&span.name, &span.args), (&text, &args));
        assert_eq!(trace.named(&text).count(), 4);
        assert_eq!(trace.threads()[&span.track.1], thread_name);
        assert_eq!(opscope::Report::from_json(&report.to_json()).unwrap().rows[0].name, text);
        if !text.is_empty() {
            trace.keep_for_viewer(&format!("text-{}-{}", text.len(), text.as_bytes()[0]));
        }
    }
}

#[test]
fn a_terminal_gets_no_control_codes_and_a_spreadsheet_no_formulas() {
    let (report, _) =
        record(|| awkward().iter().for_each(|text| drop(opscope::enter_scope!(text))));
    for shown in [format!("{report:100}"), format!("{:100}", report.tree())] {
        assert!(!shown.chars().any(|c| (c.is_control() && c != '\n') || c == '\u{202e}'));
        assert!(
            shown.contains(r"line\nbreak\r")
                && shown.lines().all(|line| line.chars().count() <= 100),
            "{shown}"
        );
    }
    let csv = report.to_csv();
    let names: Vec<_> = csv::Reader::from_reader(csv.as_bytes())
        .records()
        .map(|line| line.unwrap()[0].to_owned())
        .collect();
    for text in awkward() {
        let expected = if text.starts_with(['=', '-']) { format!("'{text}") } else { text };
        assert!(names.contains(&expected), "{expected:?}");
    }
}

#[test]
fn an_argument_cannot_pass_for_one_of_the_recorders() {
    let (_, trace) = record(|| drop(opscope::enter_scope!("op", args(poll = true))));
    assert_eq!(trace.spans()[0].args, serde_json::json!({"field.poll": true}));
    let event = opscope::Domain::default().event("op");
    let (_, trace) = record(|| {
        drop(event.enter_with(|call| {
            call.flops(8);
            call.value("op.flops", &1);
            call.display("unfinished", &true);
        }))
    });
    let expected =
        serde_json::json!({"field.op.flops": 1, "field.unfinished": "true", "op.flops": 8});
    assert_eq!(trace.spans()[0].args, expected);
}

#[test]
fn a_row_is_split_by_the_key_that_the_program_gave() {
    let config = Config::new().split_by("op", "poll");
    let (report, _) =
        Bench::take().record(config, || drop(opscope::enter_scope!("op", args(poll = 3))));
    assert_eq!(report.rows[0].variant.as_deref(), Some("poll=3"));
}

#[test]
fn arguments_of_every_kind_are_bounded_and_their_loss_is_told() {
    let event = opscope::Domain::default().event("op");
    let (report, trace) = Bench::take().record(Config::new().gpu(false), || {
        drop(event.enter_with(|call| {
            call.flops(8);
            (0..100_000).for_each(|key| call.value(&format!("{key:06}"), &key));
            call.value("late", "text");
        }));
        drop(event.enter_with(|call| call.value(&"é".repeat(200), &1)));
    });
    let spans = trace.spans();
    let kept = spans[0].args.as_object().unwrap();
    // Each takes 16 bytes.
    assert_eq!((kept.len(), &kept["op.flops"]), ((260 << 10) / 16 + 1, &8.into()));
    assert_eq!(spans[1].args, serde_json::json!({"é".repeat(127): 1}));
    let warning = "2 events had their arguments cut at 256 KiB, or a key at 255 bytes";
    assert_eq!(report.warnings, [warning]);
}
