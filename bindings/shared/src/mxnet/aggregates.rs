//! MXNet's aggregate statistics, gathered from reports.

use std::collections::BTreeMap;

use opscope::Report;
use opscope::report::Memory;

/// One row, in milliseconds or kilobytes.
#[derive(Clone, Copy)]
pub(super) struct Figures {
    pub(super) count: u64,
    pub(super) total: f64,
    pub(super) min: f64,
    pub(super) max: f64,
    /// What a time's mean is taken from. A counter has none.
    sum: Option<f64>,
}

impl Figures {
    /// MXNet shows a counter in thousands.
    fn counter(count: u64, last: f64, min: f64, max: f64) -> Self {
        Self { count, total: last / 1e3, min: min / 1e3, max: max / 1e3, sum: None }
    }

    /// The average. For a counter, MXNet defines it as half of the range.
    pub(super) fn average(&self) -> f64 {
        self.sum.map_or((self.max - self.min) / 2.0, |sum| sum / self.count as f64)
    }

    fn add(&mut self, later: Self) {
        self.count = self.count.saturating_add(later.count);
        (self.min, self.max) = (self.min.min(later.min), self.max.max(later.max));
        self.sum = self.sum.zip(later.sum).map(|(sum, more)| sum + more);
        self.total = later.total + self.sum.map_or(0.0, |_| self.total);
    }
}

pub(super) const MEMORY: &str = "Device Storage";

/// Rows by category and name.
#[derive(Clone, Default)]
pub(super) struct Aggregates(pub(super) BTreeMap<String, BTreeMap<String, Figures>>);

fn category(domain: &str) -> &str {
    if domain == "default" { "operator" } else { domain }
}

impl Aggregates {
    pub(super) fn section(&mut self, category: &str) -> &mut BTreeMap<String, Figures> {
        self.0.entry(category.to_owned()).or_default()
    }

    fn add(&mut self, category: &str, name: &str, figures: Figures) {
        if figures.count == 0 {
            return;
        }
        let section = self.section(category);
        // A counter may have the name of a task, and their figures do not add up.
        let differs = |row: &Figures| row.sum.is_some() != figures.sum.is_some();
        let name = match section.get(name).is_some_and(differs) {
            true => format!("{name} ({})", if figures.sum.is_some() { "time" } else { "counter" }),
            false => name.to_owned(),
        };
        section.entry(name).and_modify(|row| row.add(figures)).or_insert(figures);
    }

    pub(super) fn add_times_and_counters(&mut self, report: &Report) {
        let ms = |ns: u64| ns as f64 / 1e6;
        for row in &report.rows {
            let (count, sum) = (row.count, Some(ms(row.mean_ns) * row.count as f64));
            let (total, min, max) = (ms(row.total_ns), ms(row.min_ns), ms(row.max_ns));
            self.add(category(&row.domain), &row.name, Figures { count, total, min, max, sum });
        }
        for row in &report.counters {
            let [last, min, max] = [row.last, row.min, row.max].map(|number| number.as_f64());
            self.add(
                category(&row.domain),
                &row.name,
                Figures::counter(row.updates, last, min, max),
            );
        }
    }

    /// A report's memory section is never reset, so `before` has what has been counted already.
    pub(super) fn add_memory(&mut self, now: &Memory, before: &Memory) {
        for device in &now.devices {
            let name = match device.device.as_str() {
                "host" => "cpu/0".to_owned(),
                "pinned" => "cpu pinned/".to_owned(),
                other => other.replace("cuda:", "gpu/"),
            };
            let earlier = before.device(&device.device);
            let (counted, first) =
                earlier.map_or((0, 0), |it| (it.allocations + it.frees, it.live_bytes));
            let count = (device.allocations + device.frees).saturating_sub(counted);
            let [live, least, peak] =
                [device.live_bytes, first.min(device.live_bytes), device.peak_bytes]
                    .map(|it| it as f64);
            self.add(
                MEMORY,
                &format!("Memory: {name}"),
                Figures::counter(count, live, least, peak),
            );
        }
    }
}
