//! Users' text stays text, wherever it goes.

use opscope::{counter, marker, profile_scope};
use opscope_tests::record;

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
}
