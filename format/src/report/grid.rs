//! Columns of text, fitted to a width.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::fitting::fit;
use crate::sorting::Arrange;
use crate::{terminal, text};

/// The width when the output is not a terminal.
pub const FILE_WIDTH: usize = 160;
/// The same for a report that leaves nothing out.
pub const WHOLE_WIDTH: usize = 200;
/// The most that a text for one screen takes of a wide terminal.
const SCREEN_WIDTH: usize = 120;
/// When a table is too wide, names are first cut to this width. Then columns are left out, and last names are cut as
/// far as `NARROWEST_NAME`.
const ROOMY_NAME: usize = 32;
const NARROWEST_NAME: usize = 12;
const GAP: usize = 2;

fn asked_width(f: &fmt::Formatter<'_>) -> Option<usize> {
    let variable = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|&columns| columns > 0);
    f.width().or_else(variable)
}

/// The width asked for in the format string, or else the terminal's.
pub fn width(f: &fmt::Formatter<'_>) -> usize {
    let fallback = if f.alternate() { WHOLE_WIDTH } else { FILE_WIDTH };
    asked_width(f).or_else(terminal::width).unwrap_or(fallback)
}

/// As [`width`], for a text that is meant to fit one screen.
pub fn screen_width(f: &fmt::Formatter<'_>) -> usize {
    asked_width(f).unwrap_or_else(|| width(f).min(SCREEN_WIDTH))
}

#[derive(Clone)]
struct Column {
    /// The heading first.
    cells: Vec<String>,
    width: usize,
    is_text: bool,
    /// When the table is too wide, the column with the highest value is left out first. Zero means only if a line would
    /// overflow, and then from the right.
    expendability: u8,
}

/// A table. The first column holds the names.
#[derive(Clone, Default)]
pub struct Grid {
    columns: Vec<Column>,
    /// For each line, how many rows matter more than it. Lines with one rank are one row, and are shown together.
    ranks: Vec<usize>,
}

impl Grid {
    /// Adds a column that is aligned to the left.
    pub fn text(
        &mut self,
        heading: &str,
        expendability: u8,
        mut cells: impl Iterator<Item = String>,
    ) -> &mut Self {
        self.column(heading, true, expendability, &mut || cells.next())
    }

    /// Adds a column that is aligned to the right.
    pub fn figures(
        &mut self,
        heading: &str,
        expendability: u8,
        mut cells: impl Iterator<Item = String>,
    ) -> &mut Self {
        self.column(heading, false, expendability, &mut || cells.next())
    }

    /// The cells come through `dyn`, so that this is compiled once.
    fn column(
        &mut self,
        heading: &str,
        is_text: bool,
        expendability: u8,
        next_cell: &mut dyn FnMut() -> Option<String>,
    ) -> &mut Self {
        let mut cells = vec![text::printable(heading)];
        while let Some(cell) = next_cell() {
            let cell = text::printable(&cell);
            cells.push(if self.columns.is_empty() { text::visible(cell) } else { cell });
        }
        if self.columns.is_empty() {
            self.ranks = (0..cells.len() - 1).collect();
        }
        self.add(cells, is_text, expendability);
        self
    }

    /// A column with nothing in it is left out.
    fn add(&mut self, cells: Vec<String>, is_text: bool, expendability: u8) {
        let widest = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        if self.columns.is_empty() || cells[1..].iter().any(|cell| !cell.is_empty()) {
            let width =
                if is_text && !self.columns.is_empty() { widest.min(ROOMY_NAME) } else { widest };
            self.columns.push(Column { cells, width, is_text, expendability });
        }
    }

    /// Says which lines matter most: those with the least keys. Otherwise the first ones do.
    pub(super) fn rank_by<K: Ord>(&mut self, keys: &[K]) {
        let mut distinct = Vec::from_iter(keys);
        distinct.arrange();
        distinct.dedup();
        self.ranks = keys.iter().map(|key| distinct.partition_point(|&it| it < key)).collect();
    }

    pub(super) fn title(&self) -> &str {
        self.columns.first().map_or("", |names| &names.cells[0])
    }

    pub(super) fn row_count(&self) -> usize {
        self.ranks.iter().max().map_or(0, |last| last + 1)
    }

    /// The table of the `count` rows that matter most, in their order.
    pub(super) fn best(&self, count: usize) -> Self {
        let mut best = Self::default();
        best.ranks.extend(self.ranks.iter().filter(|&&rank| rank < count));
        for column in &self.columns {
            let lines = column.cells[1..].iter().zip(&self.ranks);
            let kept = lines.filter(|&(_, &rank)| rank < count).map(|(cell, _)| cell);
            let cells = column.cells[..1].iter().chain(kept).cloned().collect();
            best.add(cells, column.is_text, column.expendability);
        }
        best
    }

    fn rest_width(&self) -> usize {
        self.columns[1..].iter().map(|column| column.width + GAP).sum()
    }

    /// Gives the spare room to text that has been cut, such as a holder's path.
    fn widen_text(&mut self, mut spare: usize) {
        for column in self.columns[1..].iter_mut().filter(|column| column.is_text) {
            let widest = column.cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
            let more = widest.saturating_sub(column.width).min(spare);
            column.width += more;
            spare -= more;
        }
    }

    /// Takes out the columns for which there is no room, and returns each with its place. One always stays beside the names.
    fn narrow(&mut self, width: usize, roomy_name: usize) -> Vec<(usize, Column)> {
        let mut places = Vec::from_iter(0..self.columns.len());
        let mut left_out = Vec::new();
        let widest_name = self.columns[0].width;
        while widest_name.min(roomy_name) + self.rest_width() > width && self.columns.len() > 2 {
            let ranked =
                self.columns.iter().enumerate().max_by_key(|(_, column)| column.expendability);
            let overflows = widest_name.min(NARROWEST_NAME) + self.rest_width() > width;
            let Some((index, _)) = ranked.filter(|(_, it)| it.expendability > 0 || overflows)
            else {
                break;
            };
            left_out.push((places.remove(index), self.columns.remove(index)));
        }
        self.columns[0].width =
            widest_name.min(width.saturating_sub(self.rest_width()).max(NARROWEST_NAME));
        self.widen_text(width.saturating_sub(self.columns[0].width + self.rest_width()));
        left_out
    }

    /// The heading, a rule and the rows. A text that is too wide is cut, unless `keeps_texts`.
    fn lines(&self, keeps_texts: bool) -> Vec<String> {
        let fitted =
            Vec::from_iter(self.columns.iter().map(|it| fit(&it.cells, it.width, keeps_texts)));
        let mut all = Vec::new();
        for row in 0..self.columns[0].cells.len() {
            let cells = self.columns.iter().zip(&fitted).map(|(column, fitted)| {
                let cell = column.cells.get(row);
                let lines = cell.and_then(|cell| fitted.get(cell.as_str()));
                (column, lines.map_or(cell.map_or(&[][..], std::slice::from_ref), Vec::as_slice))
            });
            for line in 0..cells.clone().map(|(_, lines)| lines.len()).max().unwrap_or(0) {
                let parts = cells.clone().map(|(column, lines)| column.padded(lines.get(line)));
                all.push(Vec::from_iter(parts).join(&" ".repeat(GAP)).trim_end().to_owned());
            }
            if row == 0 {
                all.push("-".repeat(self.columns[0].width + self.rest_width()));
            }
        }
        all
    }

    /// The table's lines at this width, and the headings of the columns that it has no room for.
    pub fn fitted(mut self, width: usize) -> (Vec<String>, Vec<String>) {
        if self.ranks.is_empty() {
            return (Vec::new(), Vec::new());
        }
        let left_out =
            self.narrow(width, ROOMY_NAME).into_iter().map(|(_, mut it)| it.cells.swap_remove(0));
        (self.lines(false), left_out.collect())
    }

    /// The lines of the table with nothing left out. The columns that have no room go on in a table below.
    pub(super) fn whole(mut self, width: usize) -> Vec<String> {
        let mut lines = Vec::new();
        while let Some(names) = self.columns.first().filter(|_| !self.ranks.is_empty()).cloned() {
            let mut rest = self.narrow(width, (width / 2).min(2 * ROOMY_NAME));
            rest.arrange_by_key(|&(place, _)| place);
            lines.extend(self.lines(true));
            if rest.is_empty() {
                break;
            }
            lines.push(String::new());
            self.columns =
                [names].into_iter().chain(rest.into_iter().map(|(_, column)| column)).collect();
        }
        lines
    }

    /// Writes a blank line and the grid, or nothing if it has no rows.
    pub(crate) fn write(&mut self, f: &mut fmt::Formatter<'_>, width: usize) -> fmt::Result {
        let grid = std::mem::take(self);
        let (lines, left_out) =
            if f.alternate() { (grid.whole(width), Vec::new()) } else { grid.fitted(width) };
        if !lines.is_empty() {
            writeln!(f, "\n{}", lines.join("\n"))?;
        }
        if !left_out.is_empty() {
            write_wrapped(f, &format!("(no room for {})", left_out.join(", ")), width)?;
        }
        Ok(())
    }
}

impl Column {
    fn padded(&self, text: Option<&String>) -> String {
        let text = text.map_or("", String::as_str);
        let padding = " ".repeat(self.width.saturating_sub(text.width()));
        if self.is_text { format!("{text}{padding}") } else { padding + text }
    }
}

/// A table of which the first `texts` columns are not figures.
pub fn table<const N: usize>(headings: [&str; N], texts: usize, lines: &[[String; N]]) -> Grid {
    let mut table = Grid::default();
    for (index, heading) in headings.into_iter().enumerate() {
        let cells = lines.iter().map(|line| line[index].clone());
        if index < texts {
            table.text(heading, index as u8, cells);
        } else {
            table.figures(heading, 0, cells);
        }
    }
    table
}

/// Writes a blank line and such a [`table`].
pub fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [&str; N],
    texts: usize,
    lines: &[[String; N]],
) -> fmt::Result {
    table(headings, texts, lines).write(f, width(f))
}

/// The lines of a sentence, broken at spaces.
pub fn wrapped(sentence: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text::printable(sentence).split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= width => line.extend([" ", word]),
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Writes a sentence, broken at spaces.
pub fn write_wrapped(f: &mut fmt::Formatter<'_>, sentence: &str, width: usize) -> fmt::Result {
    writeln!(f, "{}", wrapped(sentence, width).join("\n"))
}
