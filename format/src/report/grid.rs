//! Columns of text, fitted to a width.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::fitting::fit;
use crate::{terminal, text};

/// The width when the output is not a terminal.
pub const FILE_WIDTH: usize = 160;
/// When a table is too wide, names are first cut to this width. Then columns are left out, and last names are cut as
/// far as `NARROWEST_NAME`.
const ROOMY_NAME: usize = 32;
const NARROWEST_NAME: usize = 12;
const GAP: usize = 2;

/// The width asked for in the format string, or else the terminal's.
pub fn width(f: &fmt::Formatter<'_>) -> usize {
    let variable = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|&columns| columns > 0);
    f.width().or_else(variable).or_else(terminal::width).unwrap_or(FILE_WIDTH)
}

struct Column {
    /// The heading first.
    cells: Vec<String>,
    width: usize,
    is_text: bool,
    /// When the table is too wide, the column with the highest value is left out first. Zero means never.
    expendability: u8,
}

/// The first column holds the names.
#[derive(Default)]
pub(crate) struct Grid {
    columns: Vec<Column>,
}

impl Grid {
    pub(crate) fn text(
        &mut self,
        heading: &str,
        expendability: u8,
        mut cells: impl Iterator<Item = String>,
    ) -> &mut Self {
        self.column(heading, true, expendability, &mut || cells.next())
    }

    pub(crate) fn figures(
        &mut self,
        heading: &str,
        expendability: u8,
        mut cells: impl Iterator<Item = String>,
    ) -> &mut Self {
        self.column(heading, false, expendability, &mut || cells.next())
    }

    /// A column with nothing in it is left out. The cells come through `dyn`, so that this is compiled once.
    fn column(
        &mut self,
        heading: &str,
        is_text: bool,
        expendability: u8,
        next_cell: &mut dyn FnMut() -> Option<String>,
    ) -> &mut Self {
        let cells: Vec<_> = std::iter::once(heading.to_owned())
            .chain(std::iter::from_fn(next_cell))
            .map(|cell| text::printable(&cell))
            .collect();
        let widest = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        if self.columns.is_empty() || cells[1..].iter().any(|cell| !cell.is_empty()) {
            let width =
                if is_text && !self.columns.is_empty() { widest.min(ROOMY_NAME) } else { widest };
            self.columns.push(Column { cells, width, is_text, expendability });
        }
        self
    }

    fn rest_width(&self) -> usize {
        self.columns[1..].iter().map(|column| column.width + GAP).sum()
    }

    /// Gives the spare room to text that has been cut, such as a holder's path.
    fn widen_text(&mut self, mut spare: usize) {
        for column in self.columns[1..].iter_mut().filter(|column| column.is_text) {
            let widest = column.cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
            let more = widest.saturating_sub(column.width).min(spare);
            (column.width, spare) = (column.width + more, spare - more);
        }
    }

    /// Writes a blank line and the grid, or nothing if it has no rows.
    pub(crate) fn write(&mut self, f: &mut fmt::Formatter<'_>, width: usize) -> fmt::Result {
        let Some(names) = self.columns.first().filter(|names| names.cells.len() > 1) else {
            return Ok(());
        };
        let (widest_name, rows) = (names.width, names.cells.len());
        let mut left_out = Vec::new();
        while widest_name.min(ROOMY_NAME) + self.rest_width() > width {
            let ranked =
                self.columns.iter().enumerate().max_by_key(|(_, column)| column.expendability);
            match ranked.filter(|(_, column)| column.expendability > 0) {
                Some((index, _)) => left_out.push(self.columns.remove(index).cells.swap_remove(0)),
                None => break,
            }
        }
        self.columns[0].width =
            widest_name.min(width.saturating_sub(self.rest_width()).max(NARROWEST_NAME));
        self.widen_text(width.saturating_sub(self.columns[0].width + self.rest_width()));
        writeln!(f)?;
        let fitted = Vec::from_iter(self.columns.iter().map(|it| fit(&it.cells, it.width)));
        for row in 0..rows {
            let cells = self.columns.iter().zip(&fitted).map(|(column, fitted)| {
                let cell = column.cells.get(row);
                let lines = cell.and_then(|cell| fitted.get(cell.as_str()));
                (column, lines.map_or(cell.map_or(&[][..], std::slice::from_ref), Vec::as_slice))
            });
            for line in 0..cells.clone().map(|(_, lines)| lines.len()).max().unwrap_or(0) {
                let parts = cells.clone().map(|(column, lines)| column.padded(lines.get(line)));
                writeln!(f, "{}", Vec::from_iter(parts).join(&" ".repeat(GAP)).trim_end())?;
            }
            if row == 0 {
                writeln!(f, "{}", "-".repeat(self.columns[0].width + self.rest_width()))?;
            }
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

/// Writes a blank line and a table, of which the first `texts` columns are not figures.
pub fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [&str; N],
    texts: usize,
    lines: &[[String; N]],
) -> fmt::Result {
    let mut table = Grid::default();
    for (index, heading) in headings.into_iter().enumerate() {
        let cells = lines.iter().map(|line| line[index].clone());
        if index < texts {
            table.text(heading, index as u8, cells);
        } else {
            table.figures(heading, 0, cells);
        }
    }
    table.write(f, width(f))
}

/// Writes a sentence, broken at spaces.
pub fn write_wrapped(f: &mut fmt::Formatter<'_>, sentence: &str, width: usize) -> fmt::Result {
    let mut used = 0;
    for word in text::printable(sentence).split(' ') {
        if used > 0 {
            let fits = used + 1 + word.width() <= width;
            f.write_str(if fits { " " } else { "\n  " })?;
            used = if fits { used + 1 } else { 2 };
        }
        f.write_str(word)?;
        used += word.width();
    }
    writeln!(f)
}
