//! Shares the lines of one screen among a report's tables, and says what was left out.

use std::fmt;

use super::grid::{self, Grid, wrapped};
use crate::sorting::Arrange;

/// The lines of one screen, unless the format string gives a precision.
const SCREEN_LINES: usize = 50;
/// A table is shown with at least so many rows, or not at all.
const FEWEST_ROWS: usize = 3;
/// The first table has so many rows, whatever else there is to show.
const FEWEST_OPERATORS: usize = 8;
/// The most sentences that one screen has of a list, such as the warnings.
const MOST_LISTED: usize = 6;

/// What a table is about. Where lines are short, an earlier topic gets them first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Topic {
    Operators,
    Latency,
    Ranks,
    Functions,
    OpenScopes,
    Groups,
    Collected,
    GpuTime,
    Memory,
    Holders,
    Kernels,
    Gpus,
    WorthAnnotating,
    /// A table that is shown only if the others have their usual rows.
    Detail,
}

impl Topic {
    fn usual_rows(self) -> usize {
        match self {
            Self::Operators | Self::Functions => 12,
            Self::Detail => FEWEST_ROWS,
            _ => 5,
        }
    }
}

struct Table {
    topic: Topic,
    grid: Grid,
    /// Its rows, and how many of them a screen shows if it has room.
    rows: usize,
    worth_showing: usize,
}

enum Part {
    Table(Table),
    Sentence(String),
}

/// Tables and sentences in the order in which they are printed. `{:#}` prints them whole.
#[derive(Default)]
pub struct Sheet {
    parts: Vec<Part>,
    /// Sentences that come last, each list with the noun for its items.
    lists: Vec<(&'static str, Vec<String>)>,
    /// The rows that the user has asked for. On a screen, the first table has so many, and no other has more.
    pub(super) asked_rows: Option<usize>,
}

/// How a sheet is being printed.
#[derive(Clone, Copy)]
struct Layout<'a> {
    width: usize,
    is_whole: bool,
    /// What a reader can use to see all that is left out.
    see_all: Option<&'a str>,
}

impl Layout<'_> {
    /// The sentence that owns up to what is left out.
    fn omission(self, mut what: Vec<String>) -> Vec<String> {
        if what.is_empty() {
            return what;
        }
        what.extend(self.see_all.map(|it| format!("see {it}")));
        wrapped(&format!("({})", what.join("; ")), self.width)
    }
}

impl Table {
    /// The lines of the table with `count` rows. With none, it is the sentence that stands for the table.
    fn lines(&self, count: usize, layout: Layout<'_>) -> Vec<String> {
        if count == 0 {
            let (title, rows) = (self.grid.title(), self.rows);
            let plural = if rows == 1 { "" } else { "s" };
            return layout.omission(vec![format!("left out: \"{title}\", {rows} row{plural}")]);
        }
        let best = self.grid.best(count);
        let (lines, columns) = if layout.is_whole {
            (best.whole(layout.width), Vec::new())
        } else {
            best.fitted(layout.width)
        };
        let mut left_out = Vec::new();
        if count < self.rows {
            left_out.push(format!("and {} more", self.rows - count));
        }
        if !columns.is_empty() {
            left_out.push(format!("no room for {}", columns.join(", ")));
        }
        [vec![String::new()], lines, layout.omission(left_out)].concat()
    }
}

impl Sheet {
    /// Adds a table, unless it has no rows.
    pub fn table(&mut self, topic: Topic, grid: Grid) {
        self.table_with_tail(topic, grid, usize::MAX);
    }

    /// Adds a table whose rows after the best `worth_showing` are too small for a screen.
    pub(super) fn table_with_tail(&mut self, topic: Topic, grid: Grid, worth_showing: usize) {
        let rows = grid.row_count();
        if rows > 0 {
            let worth_showing = worth_showing.clamp(1, rows);
            self.parts.push(Part::Table(Table { topic, grid, rows, worth_showing }));
        }
    }

    /// Adds a sentence, which is always shown.
    pub fn sentence(&mut self, text: impl Into<String>) {
        self.parts.push(Part::Sentence(text.into()));
    }

    pub(super) fn list(&mut self, noun: &'static str, sentences: Vec<String>) {
        if !sentences.is_empty() {
            self.lists.push((noun, sentences));
        }
    }

    /// Writes as much as fits one screen, or with `{:#}` all of it. `see_all` tells the reader how to get the rest.
    ///
    /// # Errors
    /// If `f` does.
    pub fn write(mut self, f: &mut fmt::Formatter<'_>, see_all: &str) -> fmt::Result {
        if f.alternate() {
            return self.write_with_rows(f, usize::MAX);
        }
        let layout =
            Layout { width: grid::screen_width(f), is_whole: false, see_all: Some(see_all) };
        let mut height = f.precision().unwrap_or(SCREEN_LINES);
        if let Some(asked) = self.asked_rows {
            height = height.saturating_add(asked.saturating_sub(Topic::Operators.usual_rows()));
        }
        let most_rows = self.asked_rows.unwrap_or(height.max(FEWEST_OPERATORS)).max(1);
        for part in &mut self.parts {
            if let Part::Table(table) = part {
                table.worth_showing = table.worth_showing.min(most_rows);
                // The table is laid out many times, so it first loses the rows that could never fit.
                table.grid = table.grid.best(table.worth_showing);
            }
        }
        let counts = self.share_out(height, layout);
        self.lines(&counts, layout).iter().try_for_each(|line| writeln!(f, "{line}"))
    }

    /// Writes every table, each with at most `most_rows`.
    pub(super) fn write_with_rows(
        &self,
        f: &mut fmt::Formatter<'_>,
        most_rows: usize,
    ) -> fmt::Result {
        let layout = Layout { width: grid::width(f), is_whole: f.alternate(), see_all: None };
        let counts = Vec::from_iter(self.tables().map(|it| it.rows.min(most_rows.max(1))));
        self.lines(&counts, layout).iter().try_for_each(|line| writeln!(f, "{line}"))
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.parts.iter().filter_map(|part| match part {
            Part::Table(table) => Some(table),
            Part::Sentence(_) => None,
        })
    }

    /// Gives each table its number of rows.
    fn share_out(&self, height: usize, layout: Layout<'_>) -> Vec<usize> {
        let tables = Vec::from_iter(self.tables());
        let all = Vec::from_iter(tables.iter().map(|it| it.worth_showing));
        if self.lines(&all, layout).len() <= height {
            return all;
        }
        let fewest_operators = self.asked_rows.unwrap_or(FEWEST_OPERATORS);
        let start = |table: &&Table| match table.topic {
            Topic::Operators => table.worth_showing.min(fewest_operators),
            _ => 0,
        };
        let mut counts = Vec::from_iter(tables.iter().map(start));
        let mut used = self.lines(&counts, layout).len();
        // Gives a table `count` rows if they fit, and says whether it has grown.
        let mut grow = |counts: &mut [usize], index: usize, count: usize| {
            let table = tables[index];
            let count = count.min(table.worth_showing);
            if count <= counts[index] {
                return false;
            }
            let [before, after] = [counts[index], count].map(|it| table.lines(it, layout).len());
            let fits = used + after - before <= height;
            if fits {
                used = used + after - before;
                counts[index] = count;
            }
            fits
        };
        let mut order = Vec::from_iter(0..tables.len());
        order.arrange_by_key(|&index| tables[index].topic);
        let mains = order.partition_point(|&index| tables[index].topic != Topic::Detail);
        // In each stage, some tables take a row each in turn. The first two stages stop at their usual rows.
        let (mains, details) = order.split_at(mains);
        for (stage, growing) in [mains, details, mains, details].into_iter().enumerate() {
            for &index in growing {
                grow(&mut counts, index, FEWEST_ROWS);
            }
            let mut has_grown = true;
            while std::mem::take(&mut has_grown) {
                for &index in growing {
                    let count = counts[index];
                    if count > 0 && (stage >= 2 || count < tables[index].topic.usual_rows()) {
                        has_grown |= grow(&mut counts, index, count + 1);
                    }
                }
            }
        }
        counts
    }

    fn lines(&self, counts: &[usize], layout: Layout<'_>) -> Vec<String> {
        let (mut lines, mut left_out) = (Vec::new(), Vec::new());
        let mut counts = counts.iter().copied();
        for part in &self.parts {
            match part {
                Part::Sentence(text) => lines.extend(wrapped(text, layout.width)),
                Part::Table(table) => match counts.next().unwrap_or(0) {
                    0 => left_out.extend(table.lines(0, layout)),
                    count => lines.extend(table.lines(count, layout)),
                },
            }
        }
        if !left_out.is_empty() {
            lines.push(String::new());
            lines.append(&mut left_out);
        }
        for (noun, sentences) in &self.lists {
            lines.push(String::new());
            let is_cut = layout.see_all.is_some() && sentences.len() > MOST_LISTED + 1;
            // The last one stays, since the last failure is often the one that ended the program.
            let hidden = if is_cut { MOST_LISTED - 1..sentences.len() - 1 } else { 0..0 };
            for (index, sentence) in sentences.iter().enumerate() {
                if !hidden.contains(&index) {
                    lines.extend(wrapped(sentence, layout.width));
                } else if index == hidden.start {
                    lines
                        .extend(layout.omission(vec![format!("and {} more {noun}", hidden.len())]));
                }
            }
        }
        lines
    }
}
