//! Numbers with units, on the command line.

use opscope_format::report::units::parse_time;

fn split(text: &str) -> Option<(f64, &str)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    Some((text[..text.len() - unit.len()].parse().ok()?, unit.trim()))
}

fn in_units(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let (number, unit) = split(text)?;
    let scale =
        units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|&(_, scale)| scale);
    Some((number * scale.or((number == 0.0).then_some(0.0))?).round() as u64)
}

/// Parses a percentage. A bare number between 0 and 1 might be meant as a fraction, so it is refused.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    match split(text) {
        Some((number, "%")) => Ok(number),
        Some((number, "")) if number == 0.0 || number >= 1.0 => Ok(number),
        _ => Err("expected a percentage, such as 10% or 0.5%"),
    }
}

pub fn time(text: &str) -> Result<u64, &'static str> {
    parse_time(text)
        .and_then(|time| time.as_nanos().try_into().ok())
        .ok_or("expected a time in ns, us, ms, s, min or h, such as 500us")
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let [kib, mib, gib] = [1, 2, 3].map(|power| 1024_f64.powi(power));
    in_units(
        text,
        &[
            ("B", 1.0),
            ("KiB", kib),
            ("MiB", mib),
            ("GiB", gib),
            ("kB", 1e3),
            ("MB", 1e6),
            ("GB", 1e9),
        ],
    )
    .ok_or("expected a size in B, KiB, MiB, GiB, kB, MB or GB, such as 16MiB")
}
