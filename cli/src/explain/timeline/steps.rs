//! A stretch of time, cut into equal steps.

/// The least and the greatest of a value in one step.
pub type Range = Option<(f64, f64)>;

#[derive(Clone, Copy)]
pub struct Steps {
    pub from: i64,
    pub to: i64,
    pub count: usize,
}

impl Steps {
    /// The step that a time is in, or the nearest.
    pub fn of(self, time: i64) -> usize {
        let since = u128::from(time.clamp(self.from, self.to).abs_diff(self.from));
        let step = since * self.count as u128 / u128::from(self.to.abs_diff(self.from).max(1));
        (step as usize).min(self.count - 1)
    }

    /// The range in each step of a value that holds until its next change. `changes` are in the order of their times.
    /// The value has no range before its first change.
    pub fn ranges(self, changes: impl Iterator<Item = (i64, f64)>) -> Vec<Range> {
        let mut ranges = Vec::with_capacity(self.count);
        let mut held = None;
        for (time, value) in changes.take_while(|&(time, _)| time <= self.to) {
            if time > self.from {
                ranges.resize(self.of(time) + 1, held);
                if let Some(range) = ranges.last_mut() {
                    let (least, greatest) = range.unwrap_or((value, value));
                    *range = Some((value.min(least), value.max(greatest)));
                }
            }
            held = Some((value, value));
        }
        ranges.resize(self.count, held);
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_holds_until_it_changes_and_a_brief_peak_is_kept() {
        let steps = Steps { from: 100, to: 140, count: 4 };
        let changes = [(0, 9.0), (50, 1.0), (121, 7.0), (122, 2.0), (200, 8.0)];
        let expected = [(1.0, 1.0), (1.0, 1.0), (1.0, 7.0), (2.0, 2.0)].map(Some);
        assert_eq!(steps.ranges(changes.into_iter()), expected);
        assert_eq!(steps.ranges([(135, 3.0)].into_iter()), [None, None, None, Some((3.0, 3.0))]);
    }
}
