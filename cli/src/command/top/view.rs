//! Which rows of which tables are on the screen, and how the keys change that.

use std::fmt;
use std::ops::Range;

use clap::ValueEnum;
use crossterm::event::KeyCode;
use foldhash::HashMap;
use opscope_format::report::grid::{self, Grid};

use super::tables::{OPERATORS, Sort, Table};

/// The rows of each table that `--once` prints.
const PRINTED_ROWS: usize = 25;
/// The table that the keys scroll gets so many lines for each that another gets.
const CHOSEN_WEIGHT: usize = 3;
const KEYS: &str = "↑↓ scroll  Tab next table  ←→ sort  q quit";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Heading,
    /// The heading of the table that the keys scroll.
    Chosen,
}

pub struct View {
    pub sort: Sort,
    /// The title of the table that the keys scroll.
    chosen: &'static str,
    /// By title, the rows that were last shown.
    shown: HashMap<&'static str, Range<usize>>,
}

impl Table {
    fn title(&self) -> &'static str {
        self.headings[0]
    }

    /// The lines of some rows under a heading and a rule, and the headings of the columns that have no room.
    fn lines(&self, title: &str, rows: Range<usize>, width: usize) -> (Vec<String>, Vec<String>) {
        let mut grid = Grid::default();
        for (index, &heading) in self.headings.iter().enumerate() {
            let is_sorted = self.sorted_by == Some(heading);
            let mark = if is_sorted { " ▾" } else { "" };
            let shown = format!("{}{mark}", if index == 0 { title } else { heading });
            let cells = self.rows[rows.clone()].iter().map(|row| row[index].clone());
            let is_minor = ["p50", "p90", "Min", "Max"].contains(&heading) && !is_sorted;
            if index < self.texts {
                grid.text(&shown, index as u8, cells);
            } else {
                grid.figures(&shown, is_minor.into(), cells);
            }
        }
        grid.fitted(width)
    }

    /// The heading, and as many rows from `first` on as fit in `room` lines. The heading tells of the others,
    /// and ends with `…` if columns are left out.
    fn window(&self, first: usize, room: usize, width: usize) -> (Range<usize>, Vec<String>) {
        let all = self.rows.len();
        let first = first.min(all - 1);
        let mut rows = first..all.min(first + room);
        loop {
            let title = match (rows.start, all - rows.end) {
                (0, 0) => self.title().to_owned(),
                (0, below) => format!("{} ({below} more)", self.title()),
                (above, 0) => format!("{} ({above} above)", self.title()),
                (above, below) => format!("{} ({above} above, {below} more)", self.title()),
            };
            let (mut lines, left_out) = self.lines(&title, rows.clone(), width.saturating_sub(2));
            if !left_out.is_empty() {
                lines[0] += " …";
            }
            lines.retain(|line| !line.bytes().all(|byte| byte == b'-'));
            if lines.len() <= room + 1 || rows.len() == 1 {
                lines.truncate(room + 1);
                return (rows, lines);
            }
            rows.end -= 1;
        }
    }
}

/// The screen as text, for `--once`.
pub fn printed((notes, tables): (Vec<String>, Vec<Table>)) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let width = grid::width(f);
        notes.iter().try_for_each(|note| grid::write_wrapped(f, note, width))?;
        for table in &tables {
            let count = table.rows.len().min(PRINTED_ROWS);
            let (lines, left_out) = table.lines(table.title(), 0..count, width);
            writeln!(f, "\n{}", lines.join("\n"))?;
            if !left_out.is_empty() {
                writeln!(f, "(no room for {})", left_out.join(", "))?;
            }
            if count < table.rows.len() {
                writeln!(
                    f,
                    "(and {} more; see `opscope report --long`)",
                    table.rows.len() - count
                )?;
            }
        }
        Ok(())
    })
}

impl View {
    pub fn new(sort: Sort) -> Self {
        Self { sort, chosen: OPERATORS, shown: HashMap::default() }
    }

    fn chosen_among(&self, tables: &[Table]) -> usize {
        tables.iter().position(|table| table.title() == self.chosen).unwrap_or(0)
    }

    /// `tables` are those that were last laid out.
    pub fn press(&mut self, key: KeyCode, tables: &[Table]) {
        let place = self.chosen_among(tables);
        let Some(table) = tables.get(place) else { return };
        let rows = self.shown.entry(table.title()).or_default();
        let below = table.rows.len().saturating_sub(rows.end);
        let next = |place: usize, count: usize, is_back: bool| {
            (if is_back { place + count - 1 } else { place + 1 }) % count
        };
        match key {
            KeyCode::Up | KeyCode::Char('k') => rows.start = rows.start.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => rows.start += below.min(1),
            KeyCode::PageUp => rows.start = rows.start.saturating_sub(rows.len()),
            KeyCode::PageDown | KeyCode::Char(' ') => rows.start += below.min(rows.len()),
            KeyCode::Home => rows.start = 0,
            KeyCode::End => rows.start += below,
            KeyCode::Tab | KeyCode::BackTab => {
                self.chosen = tables[next(place, tables.len(), key == KeyCode::BackTab)].title();
            }
            KeyCode::Left | KeyCode::Right | KeyCode::Char('s') => {
                let sorts = Sort::value_variants();
                self.sort = sorts[next(self.sort as usize, sorts.len(), key == KeyCode::Left)];
                self.shown.remove(OPERATORS);
            }
            _ => {}
        }
    }

    /// The lines of a screen of this size. The last one lists the keys.
    pub fn lay_out(
        &mut self,
        notes: &[String],
        tables: &[Table],
        (width, height): (usize, usize),
    ) -> Vec<(Style, String)> {
        let mut lines = Vec::new();
        for (note, style) in notes.iter().zip([Style::Heading, Style::Plain]) {
            let mut parts = grid::wrapped(note, width.saturating_sub(1));
            let sign = if parts.len() > 1 { "…" } else { "" };
            lines.push((style, parts.swap_remove(0) + sign));
        }
        let chosen = self.chosen_among(tables);
        let (rooms, spare) =
            share_out(tables, chosen, height.saturating_sub(lines.len() + 1), width);
        for (place, (table, &room)) in tables.iter().zip(&rooms).enumerate() {
            if room == 0 {
                continue;
            }
            if spare >= tables.len() {
                lines.push((Style::Plain, String::new()));
            }
            // A table that has grown shorter, or got more lines, scrolls back to fill them.
            let first = self.shown.get(table.title()).map_or(0, |rows| rows.start);
            let (mut rows, mut texts) = table.window(first, room, width);
            while rows.start > 0 && rows.end == table.rows.len() {
                let earlier = table.window(rows.start - 1, room, width);
                if earlier.0.end < rows.end {
                    break;
                }
                (rows, texts) = earlier;
            }
            self.shown.insert(table.title(), rows);
            let heading = if place == chosen { Style::Chosen } else { Style::Heading };
            let styles = [heading].into_iter().chain(std::iter::repeat(Style::Plain));
            lines.extend(styles.zip(texts));
        }
        lines.resize(height.saturating_sub(1), (Style::Plain, String::new()));
        let keys = match rooms.iter().filter(|&&room| room == 0).count() {
            0 => KEYS.to_owned(),
            hidden => format!("({hidden} more tables)  {KEYS}"),
        };
        lines.push((Style::Plain, keys));
        lines
    }
}

/// Gives each table the lines under its heading, and returns those with the number of lines that are left over.
/// A table for which there is no room gets none.
fn share_out(tables: &[Table], chosen: usize, height: usize, width: usize) -> (Vec<usize>, usize) {
    let wanted = Vec::from_iter(
        tables.iter().map(|table| table.window(0, height.max(1), width).1.len() - 1),
    );
    let mut rooms = vec![0; tables.len()];
    let mut left = height;
    let others = (0..tables.len()).filter(|&place| place != chosen);
    for place in [chosen].into_iter().chain(others).take(tables.len().min(height / 2)) {
        rooms[place] = 1;
        left -= 2;
    }
    while left > 0 {
        let growing = (0..tables.len()).filter(|&it| (1..wanted[it]).contains(&rooms[it]));
        let fullness = |&it: &usize| rooms[it] * if it == chosen { 1 } else { CHOSEN_WEIGHT };
        let Some(next) = growing.min_by_key(fullness) else { break };
        rooms[next] += 1;
        left -= 1;
    }
    (rooms, left)
}
