//! Statistics, and the table, CSV and JSON.

use std::collections::BTreeMap;

use opscope::measure::{Comparison, Measurement, Reading, Unavailable, Value};

use super::{Scripted, exactly, unavailable};

/// Four repeats of two calls, without the wall time, which is never the same twice.
fn scripted(name: &str, mut readings: impl FnMut(usize) -> Vec<Reading>) -> Measurement {
    let mut repeats = 0..;
    let collector = Box::new(Scripted(|| readings(repeats.next().unwrap())));
    let options = exactly(0, 4, 2).name(name);
    let mut result = opscope::profile_function(|| (), &mut [collector], &options).unwrap();
    result.metrics.remove(0);
    result.warnings.retain(|warning| !warning.contains("clock"));
    result
}

fn of_every_type(name: &str, size: f64) -> Measurement {
    scripted(name, |repeat| {
        let sample = [1.0, 2.0, 2.0, 5.0][repeat] * size;
        vec![
            Reading::new("wait", Value::Duration(2000.0 * sample)),
            Reading::new("misses", Value::Count(2.0 * sample)).scaled_from(0.5 + sample / 100.0),
            Reading::new("traffic", Value::Bytes(4096.0)),
            Reading::new("scratch", Value::Bytes(4096.0)).peak().note("without the stack"),
            Reading::new("reuse", Value::Ratio(sample / 3.0)),
            Reading::new("occupancy", Value::Percent(62.5)),
            Reading::new("algorithm", Value::Text(["fft", "direct"][repeat / 3].to_owned())),
            Reading::unavailable("energy", Unavailable::new("no sensor", "load its driver")),
        ]
    })
}

pub fn records(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn statistics_are_per_call_but_for_peaks_and_ratios() {
    let result = of_every_type("conv", 1.0);
    let it = result.metric("misses").unwrap().statistics.unwrap();
    assert_eq!([it.mean, it.median, it.min, it.max, it.std_dev], [2.5, 2.0, 1.0, 5.0, 1.5]);
    let means = ["traffic", "scratch", "occupancy"].map(|name| result.mean(name).unwrap());
    assert_eq!(means, [2048.0, 4096.0, 62.5]);
    assert_eq!(unavailable(&result, "energy"), "no sensor; load its driver");
}

#[test]
fn the_tables_are_as_they_were() {
    let (one, other) = (of_every_type("conv", 1.0), of_every_type("conv, wide", 4.0));
    let both = Comparison::from_iter([one.clone(), other]);
    assert_eq!(format!("{one:100}\n{both:100}"), include_str!("tables.txt"));
    assert_eq!(Comparison::default().to_string().lines().next(), both.to_string().lines().next());
}

#[test]
fn json_reads_back_equal() {
    let odd = scripted("\"\n\u{1b}é", |repeat| {
        let extreme = [f64::MAX, f64::MIN, f64::MAX, f64::MIN_POSITIVE][repeat];
        vec![Reading::new("extreme", Value::Ratio(extreme)).scaled_from(f64::NAN)]
    });
    let timed = opscope::profile_function(|| 1, &mut [], &exactly(1, 7, 3)).unwrap();
    let all = Comparison::from_iter([of_every_type("conv", 0.1), odd, timed]);
    assert_eq!(Comparison::from_json(&all.to_json()).unwrap(), all);
    for one in &all.measurements {
        assert_eq!(&Measurement::from_json(&one.to_json()).unwrap(), one);
    }
    let error = |text: &str| Measurement::from_json(text).unwrap_err().to_string();
    assert!(error(&all.to_json()).contains("holds 3 measurements"));
    assert!(error(r#"{"version": 2, "measurements": []}"#).contains("version is 2"));
    assert!(error(&opscope::Report::default().to_json()).contains("measurements"));
}

#[test]
fn csv_has_every_digit_and_blanks_for_what_is_unavailable() {
    let lines = records(&of_every_type("conv, wide", 1.0).to_csv());
    let cells = |line: usize, columns: &str| {
        Vec::from_iter(columns.split(' ').map(|column| lines[line][column].as_str())).join("|")
    };
    let figures = "function metric unit repeats calls mean median min max std_dev";
    assert_eq!(cells(0, figures), "conv, wide|wait|ns|4|8|2500|2000|1000|5000|1500");
    assert_eq!(cells(1, "metric counted_share"), "misses|0.51");
    assert_eq!(cells(4, "min").parse(), Ok(1.0 / 3.0));
    assert_eq!(cells(6, "unit mean text"), "text||direct | fft");
    assert_eq!(cells(7, "mean max unavailable remedy"), "||no sensor|load its driver");
}

#[test]
fn readings_that_cannot_be_trusted_give_no_figure() {
    let result = scripted("odd", |repeat| {
        let once = Reading::unavailable("flaky", Unavailable::new("it slipped", "try again"));
        let mut readings = vec![
            Reading::new("nan", Value::Ratio([1.0, f64::NAN][repeat % 2])),
            Reading::new("mixed", [Value::Count, Value::Bytes][repeat % 2](1.0)),
            if repeat == 2 { once } else { Reading::new("flaky", Value::Count(1.0)) },
        ];
        readings.extend((repeat == 0).then(|| Reading::new("rare", Value::Count(2.0))));
        readings
    });
    assert!(unavailable(&result, "nan").contains("NaN"));
    assert!(unavailable(&result, "mixed").contains("different types"));
    assert!(unavailable(&result, "flaky").contains("it slipped"));
    assert_eq!(result.warnings, ["`rare` was read in 1 of 4 repeats"]);
    assert_eq!(records(&result.to_csv())[4]["note"], result.warnings[0]);
}

#[test]
fn text_stays_text() {
    let text = "=cmd\u{1b}[2J";
    let result = scripted(text, |_| vec![Reading::new(text, Value::Text(text.into())).note(text)]);
    let line = &records(&result.to_csv())[0];
    for column in ["function", "metric", "text", "note"] {
        assert_eq!(line[column], format!("'{text}"));
    }
    let tables = format!("{result}{}", Comparison::from_iter([result.clone()]));
    assert!(!tables.contains('\u{1b}'), "{tables}");
}
