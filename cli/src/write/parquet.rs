//! Writes a Parquet table with a row for each call, and for each stack sample and switch. `docs/export.md` describes its columns.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use indicatif::ProgressIterator;
use opscope_format::names::Catalog;
use opscope_format::record::Kind;
use opscope_format::report::sampled::UNSCOPED_DOMAIN;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::PageWriter;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;

use super::ids::Ids;
use super::sample_rows::{self, SampleRow};
use crate::parallel::side_by_side;
use crate::progress;
use crate::read::{Label, Options, Purpose, Tables, Warning};
use crate::trace::{Call, Inputs, Trace};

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

/// A row group is held in memory until it has this many rows, or `GROUP_TEXT_BYTES` of arguments.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_TEXT_BYTES: usize = 64 << 20;
/// The values that are given to a column's writer at once.
const BATCH: usize = 1024;
/// How far up the search for a parent goes. Only a made-up file can have a circle.
const MOST_STEPS: usize = 1 << 15;

/// Writes the table. Returns the warnings, and whether it has no rows.
pub fn write(out: &mut dyn Write, inputs: &Inputs<'_>) -> Result<(Vec<Warning>, bool)> {
    let mut writer = SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parse_message_type(SCHEMA)?),
        Arc::new(properties()),
    )?;
    let mut ids = Ids::default();
    let mut warnings = Vec::from_iter(inputs.unanchored());
    let mut calls_before = 0;
    for group in
        inputs.groups.chunks(1).progress_with(progress::count("recordings", inputs.groups.len()))
    {
        // The whole trace is read, so that a call that reaches outside the window still has its whole self time.
        let mut trace = inputs.trace(group, &Options::new(Purpose::Table), false)?;
        warnings
            .extend(trace.take_warnings().into_iter().map(|it| it.in_file(inputs.name(&group[0]))));
        let mut columns = Columns::of(&trace.tables, &mut ids);
        let origin = inputs.origin_in(&trace);
        let Trace { tables, calls, arguments, self_times, releasers, samples, .. } = &mut trace;
        let kinds = Vec::from_iter(tables.labels.iter().map(row_kind));
        let is_part = |call: &Call| {
            let kind = |call: &Call| tables.label(call.label).kind;
            let whole = calls.get(call.parent as usize).and_then(kind);
            matches!(
                (kind(call), whole),
                (
                    Some(Kind::Poll | Kind::BodyPoll | Kind::Body),
                    Some(Kind::Future | Kind::Operator)
                )
            )
        };
        let has_row = |call: &Call| {
            kinds[call.label as usize].is_some_and(|kind| kind != "poll" || !is_part(call))
        };
        let is_inside = |call: &Call| inputs.window.overlaps(call.start, call.end);
        let number = |call: &Call| calls_before + i64::from(call.order) + 1;
        // What runs in a poll or a body stands under the call that those are part of.
        let row_at_or_above = |call: u32| {
            let above =
                std::iter::successors(calls.get(call as usize), |it| calls.get(it.parent as usize));
            above.take(MOST_STEPS).find(|it| has_row(it) && !is_part(it)).filter(|it| is_inside(it))
        };
        let mut rows = Vec::new();
        let mut text = BytesMut::new();
        let mut json = Vec::new();
        let mut text_bytes = 0;
        for call in calls.iter().filter(|call| has_row(call) && is_inside(call)) {
            let releaser =
                releasers.get(&call.order).map(|&it| &calls[it as usize]).filter(|it| has_row(it));
            let mut args = None;
            if let Some(arguments) = arguments.get(call.event)? {
                json.clear();
                arguments.write_json(&mut json)?;
                text.reserve(if text.capacity() < json.len() {
                    json.len().max(1 << 16)
                } else {
                    0
                });
                text.extend_from_slice(&json);
                args = Some(text.split().freeze());
                text_bytes += json.len();
            }
            let is_on_gpu = tables.label(call.label).role.is_on_gpu();
            rows.push(Row {
                label: call.label,
                track: call.track,
                start_ns: call.start.saturating_sub(origin),
                duration_ns: signed(call.duration()),
                self_ns: signed(if is_on_gpu {
                    call.duration()
                } else {
                    self_times[call.order as usize]
                }),
                call: number(call),
                parent: row_at_or_above(call.parent).map(number),
                released_by: releaser.filter(|it| is_inside(it)).map(number),
                args,
            });
            if rows.len() >= GROUP_ROWS || text_bytes >= GROUP_TEXT_BYTES {
                write_group(&mut writer, &columns, &rows, out)?;
                rows.clear();
                text_bytes = 0;
            }
        }
        let mut last_number = calls_before + calls.len() as i64;
        let mut labels = foldhash::HashMap::default();
        sample_rows::for_each(samples, |row| {
            if !inputs
                .window
                .overlaps(row.start, row.start.saturating_add_unsigned(row.duration_ns))
            {
                return Ok(());
            }
            let owner = calls.get(row.owner.0 as usize).map(|call| call.label);
            let label = labels
                .entry((row.kind, row.name, owner))
                .or_insert_with(|| columns.add(&row, owner));
            last_number += 1;
            text_bytes += row.args.as_ref().map_or(0, Bytes::len);
            rows.push(Row {
                label: *label,
                track: row.track,
                start_ns: row.start.saturating_sub(origin),
                duration_ns: signed(row.duration_ns),
                // Its time is a part of its parent's self time, which a sum must not count twice.
                self_ns: 0,
                call: last_number,
                parent: row_at_or_above(row.owner.0).map(number),
                released_by: None,
                args: row.args,
            });
            if rows.len() >= GROUP_ROWS || text_bytes >= GROUP_TEXT_BYTES {
                write_group(&mut writer, &columns, &std::mem::take(&mut rows), out)?;
                text_bytes = 0;
            }
            anyhow::Ok(())
        })?;
        if !rows.is_empty() {
            write_group(&mut writer, &columns, &rows, out)?;
        }
        calls_before = last_number;
    }
    let is_empty = writer.flushed_row_groups().is_empty();
    out.write_all(&writer.into_inner()?)?;
    Ok((warnings, is_empty))
}

fn properties() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk);
    // These hardly ever repeat a value, and the first two grow in small steps.
    for column in ["start_ns", "call", "duration_ns", "self_ns", "parent", "released_by"] {
        properties = properties
            .set_column_dictionary_enabled(column.into(), false)
            .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

/// Spark has no unsigned integers.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The column `kind`, unless such spans have no rows. A poll has one only if the trace does not name its future.
fn row_kind(label: &Label) -> Option<&'static str> {
    match label.kind {
        _ if label.is_unfinished => None,
        None => Some("gpu"),
        Some(Kind::Scope | Kind::Body) => Some("scope"),
        Some(Kind::Future | Kind::AsyncBody) => Some("future"),
        Some(Kind::Poll | Kind::BodyPoll) => Some("poll"),
        Some(Kind::Task) => Some("task"),
        Some(Kind::Operator) => Some("operator"),
        Some(Kind::Wait | Kind::Bound | Kind::Lifetime) => None,
    }
}

struct Row {
    label: u32,
    track: u32,
    start_ns: i64,
    duration_ns: i64,
    self_ns: i64,
    call: i64,
    parent: Option<i64>,
    released_by: Option<i64>,
    args: Option<Bytes>,
}

/// The values of the columns that depend only on a row's label, or on its track.
struct Columns {
    /// The name, the domain, the variant, the kind and the path.
    by_label: Vec<[Option<Bytes>; 5]>,
    /// The rank, the process and the thread's id; and the thread's name.
    by_track: Vec<([Option<i64>; 3], Bytes)>,
}

impl Columns {
    fn of(tables: &Tables, ids: &mut Ids) -> Self {
        let texts = |label: &Label| {
            let dictionary = tables.dictionary(label);
            let (name, shown) = (dictionary.name(label.name), dictionary.shown(label.name));
            let mut path = Vec::from_iter(label.role.is_on_gpu().then(|| shown.clone()));
            path.extend(
                dictionary
                    .ancestry(label.path)
                    .map(|it| dictionary.shown(dictionary.path(it).name)),
            );
            path.reverse();
            let texts = [
                Some(&*shown),
                Some(name.domain),
                name.variant,
                row_kind(label),
                Some(&path.join("/")),
            ];
            texts.map(|text| text.map(|text| Bytes::copy_from_slice(text.as_bytes())))
        };
        let (pids, tids) = ids.of_trace(tables);
        let by_track = tables.tracks.iter().zip(tids).map(|(track, tid)| {
            let rank = tables.processes[track.process as usize].rank;
            let numbers =
                [rank, Some(pids[track.process as usize]), Some(tid)].map(|it| it.map(i64::from));
            (numbers, Bytes::copy_from_slice(track.name_or_id().as_bytes()))
        });
        Self { by_label: tables.labels.iter().map(texts).collect(), by_track: by_track.collect() }
    }

    /// Adds a label for samples or switches that fell in spans with the label `owner`.
    fn add(&mut self, row: &SampleRow<'_>, owner: Option<u32>) -> u32 {
        let text = |text: &str| Some(Bytes::copy_from_slice(text.as_bytes()));
        let path = owner.map_or(text(""), |label| self.by_label[label as usize][4].clone());
        self.by_label.push([text(row.name), text(UNSCOPED_DOMAIN), None, text(row.kind), path]);
        self.by_label.len() as u32 - 1
    }

    /// These two take the column's place in [`SCHEMA`].
    fn text<'a>(&'a self, column: usize, row: &'a Row) -> Option<&'a Bytes> {
        match column {
            0..5 => self.by_label[row.label as usize][column].as_ref(),
            7 => Some(&self.by_track[row.track as usize].1),
            _ => row.args.as_ref(),
        }
    }

    fn integer(&self, column: usize, row: &Row) -> Option<i64> {
        match column {
            5 | 6 => self.by_track[row.track as usize].0[column - 5],
            8 => self.by_track[row.track as usize].0[2],
            9 => Some(row.start_ns),
            10 => Some(row.duration_ns),
            11 => Some(row.self_ns),
            12 => Some(row.call),
            13 => row.parent,
            _ => row.released_by,
        }
    }

    fn encode(
        &self,
        column: usize,
        mut writer: ColumnWriter<'_>,
        rows: &[Row],
    ) -> Result<ColumnCloseResult> {
        // For each row, 1 if it has a value and 0 if it is null.
        let mut levels = Vec::new();
        for rows in rows.chunks(BATCH) {
            levels.clear();
            match &mut writer {
                ColumnWriter::ByteArrayColumnWriter(writer) => {
                    let cells = rows
                        .iter()
                        .map(|row| self.text(column, row))
                        .inspect(|it| levels.push(it.is_some().into()));
                    let values = Vec::from_iter(cells.flatten().cloned().map(ByteArray::from));
                    writer.write_batch(&values, Some(&levels), None)?
                }
                ColumnWriter::Int64ColumnWriter(writer) => {
                    let cells = rows
                        .iter()
                        .map(|row| self.integer(column, row))
                        .inspect(|it| levels.push(it.is_some().into()));
                    let values = Vec::from_iter(cells.flatten());
                    writer.write_batch(&values, Some(&levels), None)?
                }
                _ => bail!("the schema has a column of another type"),
            };
        }
        Ok(writer.close()?)
    }
}

/// The Parquet writer needs an output that is `Send`. So it writes to a vector, which is emptied into `out`.
fn write_group(
    writer: &mut SerializedFileWriter<Vec<u8>>,
    columns: &Columns,
    rows: &[Row],
    out: &mut dyn Write,
) -> Result<()> {
    let (schema, properties) = (writer.schema_descr(), writer.properties());
    let encode = |column: usize| {
        let mut bytes = TrackedWrite::new(Vec::new());
        let pages: Box<dyn PageWriter> = Box::new(SerializedPageWriter::new(&mut bytes));
        let summary = columns.encode(
            column,
            get_column_writer(schema.column(column), Arc::clone(properties), pages),
            rows,
        )?;
        anyhow::Ok((Bytes::from(bytes.into_inner()?), summary))
    };
    // The two halves take about as long.
    let mut first = Vec::new();
    let second = side_by_side(
        || first.extend((0..5).map(encode)),
        || Vec::from_iter((5..schema.num_columns()).map(encode)),
    );
    let mut group = writer.next_row_group()?;
    for column in first.into_iter().chain(second) {
        let (bytes, summary) = column?;
        group.append_column(&bytes, summary)?;
    }
    group.close()?;
    Ok(out.write_all(&std::mem::take(writer.inner_mut()))?)
}
