//! The time in which any of several intervals is open.

/// The length of the union of intervals that come in the order of their starts.
#[derive(Clone, Copy, Default)]
pub struct Union {
    end: Option<i64>,
    pub ns: u64,
}

impl Union {
    #[inline]
    pub fn add(&mut self, start: i64, end: i64) {
        let from = self.end.map_or(start, |until| until.max(start));
        self.ns += end.max(from).abs_diff(from);
        self.end = self.end.max(Some(end));
    }

    pub fn end(&self) -> Option<i64> {
        self.end
    }
}
