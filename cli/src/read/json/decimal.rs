//! Decimal numbers, without passing through a float: that would round a time since 1970 to 250 ns.

use std::fmt;

/// The number times `10^places`, rounded half away from zero.
#[inline]
pub fn scaled(text: &str, places: i32) -> Option<i64> {
    let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (mut digits, mut exponent) = (0_u64, i64::from(places));
    let (mut has_digit, mut has_point, mut next_digit) = (false, false, None);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if digits < 1_000_000_000_000_000_000 => {
                digits = digits * 10 + u64::from(byte - b'0');
                exponent -= i64::from(has_point);
                has_digit = true;
            }
            b'0'..=b'9' => {
                exponent += i64::from(!has_point);
                next_digit = next_digit.or(Some(byte));
            }
            b'.' if !has_point => has_point = true,
            b'e' | b'E' => {
                exponent += i64::from(text[index + 1..].parse::<i32>().ok()?);
                break;
            }
            _ => return None,
        }
    }
    let power = || 10_u64.checked_pow(exponent.unsigned_abs().try_into().ok()?);
    let size = match exponent {
        _ if digits == 0 => 0,
        0 => digits + u64::from(next_digit >= Some(b'5')),
        1.. => digits.checked_mul(power()?)?,
        _ => power().map_or(0, |power| (digits + power / 2) / power),
    };
    let size = i64::try_from(size).ok().filter(|_| has_digit)?;
    Some(if is_negative { -size } else { size })
}

/// Nanoseconds, shown as microseconds with three decimals.
pub struct Micros(pub i64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, ns) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}.{:03}", ns / 1000, ns % 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_whole_nanoseconds() {
        for (text, ns) in [
            ("0", 0),
            ("12", 12_000),
            ("-1.5", -1500),
            ("0.0005", 1),
            ("0.00049999999999999999999999", 0),
            ("1798162859140802.001", 1_798_162_859_140_802_001),
            ("1798162859140802.0019", 1_798_162_859_140_802_002),
            ("1.798162859140802e+15", 1_798_162_859_140_802_000),
            ("25E-3", 25),
            ("1e-400", 0),
            ("0e400", 0),
        ] {
            assert_eq!(scaled(text, 3), Some(ns), "{text}");
            assert_eq!(scaled(&Micros(ns).to_string(), 3), Some(ns));
        }
        for text in ["", "-", ".", "1,5", "1.2.3", "NaN", "1e", "e5", "1e16", "1e99999999999"] {
            assert_eq!(scaled(text, 3), None, "{text}");
        }
    }
}
