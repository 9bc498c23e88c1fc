//! `--from` and `--to`, and times as those options take them.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use opscope_format::report::units::parse_time;

use crate::read::Window;

#[derive(clap::Args, Clone, Default)]
pub struct WindowOptions {
    /// Begin at this time: one from the start of the recording such as 1.5s, a time of day such as 14:03:07.5, or a date and time
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// End at this time
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,
}

#[derive(Clone)]
struct Moment {
    /// As the user wrote it.
    text: String,
    time: MomentTime,
}

#[derive(Clone, Copy)]
enum MomentTime {
    SinceStart(i64),
    OfDay(Time),
    Exact(Timestamp),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let since_start =
            || Some(MomentTime::SinceStart(parse_time(text)?.as_nanos().try_into().ok()?));
        let local = || {
            text.parse::<DateTime>()
                .ok()?
                .to_zoned_datetime(TimeZone::system())
                .ok()
                .map(|it| it.timestamp())
        };
        let exact = || text.parse().ok().or_else(local).map(MomentTime::Exact);
        // The parser wants two digits for the hour.
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
        let of_day = || padded.parse().ok().filter(|_| text.contains(':')).map(MomentTime::OfDay);
        let time = since_start().or_else(exact).or_else(of_day);
        let expected = "expected a time from the start such as 1.5s or 200ms, a time of day such as 14:03:07.5, or a date and time such as 2026-12-31T14:03:07Z";
        Ok(Self { text: text.to_owned(), time: time.ok_or(expected)? })
    }
}

impl Moment {
    /// In nanoseconds from the start. `extent` is that start and the last event, by the wall clock.
    fn since_start(&self, extent: Option<(i64, i64)>) -> Result<i64> {
        let extent = || {
            extent.with_context(|| format!("the trace does not say when it began, so {} cannot be placed: give a time from its start, such as 1.5s", self.text))
        };
        let unix_ns = match self.time {
            MomentTime::SinceStart(ns) => return Ok(ns),
            MomentTime::Exact(time) => time.as_nanosecond(),
            MomentTime::OfDay(time) => {
                // Of the trace's first two days, take the first on which that time is within the trace, or else nearest.
                let (first, last) = extent()?;
                let date = |ns: i64| {
                    anyhow::Ok(
                        Timestamp::from_nanosecond(ns.into())?
                            .to_zoned_datetime(TimeZone::system())
                            .date(),
                    )
                };
                let on_day = |day: Date| {
                    Some(
                        day.to_datetime(time)
                            .to_zoned_datetime(TimeZone::system())
                            .ok()?
                            .timestamp()
                            .as_nanosecond(),
                    )
                };
                let days = [date(first)?, date(first)?.tomorrow()?.min(date(last)?)];
                let distance =
                    |&ns: &i128| (i128::from(first) - ns).max(ns - i128::from(last)).max(0);
                days.into_iter()
                    .filter_map(on_day)
                    .min_by_key(distance)
                    .context("the trace has no date")?
            }
        };
        Ok((unix_ns - i128::from(extent()?.0)).clamp((i64::MIN + 1).into(), (i64::MAX - 1).into())
            as i64)
    }
}

impl WindowOptions {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The window, counted from the start. `extent` is that start and the last event, by the wall clock.
    pub fn resolve(&self, extent: Option<(i64, i64)>) -> Result<Window> {
        let side = |moment: &Option<Moment>, open| {
            moment.as_ref().map_or(Ok(open), |it| it.since_start(extent))
        };
        let window = Window { from: side(&self.from, i64::MIN)?, to: side(&self.to, i64::MAX)? };
        let text =
            |moment: &Option<Moment>| moment.as_ref().map_or(String::new(), |it| it.text.clone());
        ensure!(
            window.from <= window.to,
            "--from {} is after --to {}",
            text(&self.from),
            text(&self.to)
        );
        Ok(window)
    }

    pub fn empty_warning(&self) -> String {
        let words = match (&self.from, &self.to) {
            (Some(from), Some(to)) => format!("from {} to {}", from.text, to.text),
            (Some(from), None) => format!("from {} on", from.text),
            (None, Some(to)) => format!("up to {}", to.text),
            (None, None) => return "there are no calls".to_owned(),
        };
        format!("nothing happened in the window {words}")
    }
}

/// A time from the start, with enough digits for `--from` to find a call again. It is rounded down.
pub fn seconds(ns: u64) -> String {
    format!("{}.{:06}s", ns / 1_000_000_000, ns % 1_000_000_000 / 1000)
}

/// The local time of day, as `--from` takes it.
pub fn time_of_day(unix_ns: i64) -> String {
    let time = Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S%.3f").to_string()
}
