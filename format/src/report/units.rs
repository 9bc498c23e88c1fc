//! Quantities for people: three figures and a unit.

use std::time::Duration;

use super::Number;

/// Picks the unit after rounding, so that 999.7 µs is 1.00 ms.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// Such as `1.25 ms`.
pub fn time(ns: u64) -> String {
    match ns {
        ..1000 => format!("{ns} ns"),
        1000..10_000_000_000_000 => scaled(ns as f64, 1000.0, &["ns", "µs", "ms", "s"]),
        _ => scaled(ns as f64 / 3.6e12, 24.0, &["h", "d"]),
    }
}

/// Reads a time as every option and variable takes it, such as `200ms`. Only zero needs no unit.
pub fn parse_time(text: &str) -> Option<Duration> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds_in_unit = match &*text[number.len()..].to_lowercase() {
        "ns" => 1e-9,
        // The micro sign and the Greek letter look the same.
        "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        "" if number == "0" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds_in_unit).ok()
}

/// Such as `20.0 GiB`.
pub fn bytes(count: u128) -> String {
    match count {
        ..1000 => format!("{count} B"),
        _ => scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
    }
}

/// With a decimal prefix: `12.3 GFLOP/s`.
pub fn metric(value: f64, unit: &str) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G", "T", "P", "E"]) + unit
}

/// Such as `12.5%`.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Integers in full; floats to six figures.
pub fn number(value: Number) -> String {
    match value {
        Number::Float(value) if value.is_finite() => {
            let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
            let is_plain = rounded == 0.0 || (1e-4..1e12).contains(&rounded.abs());
            if is_plain { rounded.to_string() } else { format!("{rounded:e}") }
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_unit_and_as_it_is_printed() {
        let texts = ["7ns", "1.5 us", "2.50 µs", "3μs", " 200MS ", "1e-3s", "0.1s", "2min", "1 h"];
        let expected = [7, 1500, 2500, 3000, 200_000_000, 1_000_000, 100_000_000];
        let expected = expected.into_iter().chain([120_000_000_000, 3_600_000_000_000]);
        for (text, ns) in texts.into_iter().zip(expected) {
            assert_eq!(parse_time(text), Some(Duration::from_nanos(ns)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "inf", "nan", "5m", "1,5s", "1e99h"] {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }

    #[test]
    fn units_change_after_rounding() {
        let times =
            [0, 999, 1000, 99_960, 999_700, 1_234_000_000, 9_000_000_000_000, 36_000_000_000_000];
        let expected =
            ["0 ns", "999 ns", "1.00 µs", "100 µs", "1.00 ms", "1.23 s", "9000 s", "10.0 h"];
        assert_eq!(times.map(time), expected);
        assert_eq!(
            [999, 1000, 1 << 20, 5 << 32].map(bytes),
            ["999 B", "0.98 KiB", "1.00 MiB", "20.0 GiB"]
        );
        assert_eq!(metric(12.34e9, "FLOP/s"), "12.3 GFLOP/s");
        assert_eq!([0.1 + 0.2, 1e-9, -2.0].map(Number::Float).map(number), ["0.3", "1e-9", "-2"]);
    }
}
