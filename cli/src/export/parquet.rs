//! Writes a Parquet table with a row for each call. `docs/export.md` describes its columns.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::BytesMut;
use foldhash::HashSet;
use indicatif::ProgressIterator;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::window::Window;
use crate::analysis::{CallRow, for_each_call};
use crate::chrome::write_portable;
use crate::input::Source;
use crate::merge::{Ids, Timeline};
use crate::progress;

const SCHEMA: &str = "message call {
    required binary name (STRING);
    required binary domain (STRING);
    optional binary variant (STRING);
    required binary kind (STRING);
    required binary path (STRING);
    optional int64 rank;
    required int64 pid;
    required binary thread (STRING);
    required int64 tid;
    required int64 start_ns;
    required int64 duration_ns;
    required int64 self_ns;
    required int64 call;
    optional int64 parent;
    optional int64 released_by;
    optional binary args (STRING);
}";
const COLUMNS: usize = 16;

/// A row group is held in memory until it has this many rows, or `GROUP_TEXT_BYTES` of text.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_TEXT_BYTES: usize = 64 << 20;

/// Writes the table, and returns the warnings.
pub fn write(
    out: &mut dyn Write,
    timeline: &Timeline<'_>,
    sources: &[Source],
    window: Option<Window>,
) -> Result<Vec<String>> {
    let (mut table, mut ids, mut warnings) = (Table::new(out)?, Ids::default(), Vec::new());
    // Each recording numbers its calls from 1, so its numbers are shifted past those of the recordings before it.
    let mut last_call = 0;
    let recordings = timeline.recordings();
    for files in recordings.iter().progress_with(progress::count("recordings", recordings.len())) {
        let parts: Vec<_> = files.iter().map(|&file| &sources[file]).collect();
        let placements: Vec<_> = files.iter().map(|&file| timeline.placement(file)).collect();
        let start_ns =
            |part: usize, row: &CallRow<'_>| row.start_ns.saturating_add(placements[part].shift);
        let in_window =
            window.map(|window| calls_in_window(&parts, window, start_ns)).transpose()?;
        let is_kept = |call: &u64| in_window.as_ref().is_none_or(|calls| calls.contains(call));
        let (offset, mut portable) = (last_call, Vec::new());
        let number = |call: Option<u64>| {
            Cell::Integer(call.filter(is_kept).map(|call| signed(offset + call)))
        };
        ids.next_file(false);
        let own_warnings = for_each_call(&parts, &mut |part, row| {
            last_call = last_call.max(offset + row.call);
            if !is_kept(&row.call) {
                return Ok(());
            }
            // SQL's JSON functions need strict JSON, and Python writes a bare `NaN`.
            portable.clear();
            write_portable(&mut portable, row.args.unwrap_or_default())?;
            let pid = ids.task(row.pid);
            // Thread 0 stands for its process.
            let tid = if row.tid == "0" { 0 } else { ids.task(row.tid) };
            table.push([
                Cell::Text(Some(row.name)),
                Cell::Text(Some(row.domain)),
                Cell::Text(row.variant),
                Cell::Text(Some(row.kind)),
                Cell::Text(Some(row.path)),
                Cell::Integer(row.rank.map(i64::from)),
                Cell::Integer(Some(pid.into())),
                Cell::Text(Some(row.thread)),
                Cell::Integer(Some(tid.into())),
                Cell::Integer(Some(start_ns(part, row))),
                Cell::Integer(Some(signed(row.duration_ns))),
                Cell::Integer(Some(signed(row.self_ns))),
                number(Some(row.call)),
                number(row.parent),
                number(row.released_by),
                Cell::Text(row.args.and(Some(str::from_utf8(&portable)?))),
            ])
        })?;
        let unanchored = placements[0].warning.map(str::to_owned);
        let own_warnings = unanchored.into_iter().chain(own_warnings);
        warnings.extend(own_warnings.map(|warning| format!("{}: {warning}", parts[0].name)));
    }
    if table.finish()? == 0 {
        warnings.push(window.map_or("there are no calls to export".into(), Window::empty_warning));
    }
    Ok(warnings)
}

/// The calls that overlap the window. They are found in a pass of their own, because a row may refer to a call that
/// comes after it.
fn calls_in_window(
    parts: &[&Source],
    window: Window,
    start_ns: impl Fn(usize, &CallRow<'_>) -> i64,
) -> Result<HashSet<u64>> {
    let mut calls = HashSet::default();
    for_each_call(parts, &mut |part, row| {
        let start = start_ns(part, row);
        if window.overlaps(start, start.saturating_add_unsigned(row.duration_ns)) {
            calls.insert(row.call);
        }
        Ok(())
    })?;
    Ok(calls)
}

/// Spark has no unsigned integers.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

enum Cell<'a> {
    Integer(Option<i64>),
    Text(Option<&'a str>),
}

/// One column of the current row group. It has either integers or texts.
#[derive(Default)]
struct Column {
    integers: Vec<i64>,
    texts: Vec<ByteArray>,
    /// For each row, 1 if it has a value and 0 if it is null.
    definition_levels: Vec<i16>,
}

struct Table<'a> {
    out: &'a mut dyn Write,
    /// The Parquet writer needs an output that is `Send`. So it writes to a vector, which is emptied into `out` after
    /// each row group.
    writer: SerializedFileWriter<Vec<u8>>,
    columns: [Column; COLUMNS],
    /// Texts are cut from this, to save an allocation for each.
    text_buffer: BytesMut,
    text_bytes: usize,
    rows: u64,
}

impl<'a> Table<'a> {
    fn new(out: &'a mut dyn Write) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let schema = Arc::new(parse_message_type(SCHEMA)?);
        let writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties))?;
        let (columns, text_buffer) = Default::default();
        Ok(Self { out, writer, columns, text_buffer, text_bytes: 0, rows: 0 })
    }

    /// The cells are in the order of [`SCHEMA`].
    fn push(&mut self, row: [Cell<'_>; COLUMNS]) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            let is_null = matches!(cell, Cell::Integer(None) | Cell::Text(None));
            column.definition_levels.push((!is_null).into());
            match cell {
                Cell::Integer(integer) => column.integers.extend(integer),
                Cell::Text(None) => {}
                Cell::Text(Some(text)) => {
                    if self.text_buffer.capacity() < text.len() {
                        self.text_buffer = BytesMut::with_capacity(text.len().max(1 << 16));
                    }
                    self.text_buffer.extend_from_slice(text.as_bytes());
                    column.texts.push(self.text_buffer.split().freeze().into());
                    self.text_bytes += text.len();
                }
            }
        }
        self.rows += 1;
        if self.rows_in_group() >= GROUP_ROWS || self.text_bytes >= GROUP_TEXT_BYTES {
            self.write_group()?;
        }
        Ok(())
    }

    fn rows_in_group(&self) -> usize {
        self.columns[0].definition_levels.len()
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in std::mem::take(&mut self.columns) {
            let mut writer = group.next_column()?.context("the schema lacks a column")?;
            let levels = Some(&column.definition_levels[..]);
            match writer.untyped() {
                ColumnWriter::Int64ColumnWriter(integers) => {
                    integers.write_batch(&column.integers, levels, None)?
                }
                _ => writer.typed::<ByteArrayType>().write_batch(&column.texts, levels, None)?,
            };
            writer.close()?;
        }
        group.close()?;
        self.text_bytes = 0;
        Ok(self.out.write_all(&std::mem::take(self.writer.inner_mut()))?)
    }

    /// Gives the number of rows.
    fn finish(mut self) -> Result<u64> {
        if self.rows_in_group() > 0 {
            self.write_group()?;
        }
        self.out.write_all(&self.writer.into_inner()?)?;
        Ok(self.rows)
    }
}
