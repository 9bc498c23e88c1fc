//! A comparison for a terminal, and for a pull request.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use opscope_format::names::DEFAULT_DOMAIN;
use opscope_format::report::grid::write_table;
use opscope_format::report::units::{bytes, time};
use opscope_format::text::printable;

use super::compare::{Change, Comparison, Section, Verdict};
use super::figures::Unit;

/// Failing rows that the verdict names.
const NAMED: usize = 5;
const COLUMNS: usize = 9;

fn amount(unit: Unit, value: u64) -> String {
    match unit {
        Unit::Ns => time(value),
        Unit::Bytes => bytes(value.into()),
    }
}

fn relative(change: &Change) -> String {
    match (change.old, change.new) {
        (None, _) => "new".to_owned(),
        (_, None) => "gone".to_owned(),
        (Some(0), Some(1..)) => "from 0".to_owned(),
        (Some(old), _) => format!("{:+.1}%", 100.0 * change.gain() as f64 / old.max(1) as f64),
    }
}

fn headings(section: &Section) -> [&str; COLUMNS] {
    [&section.title, "Domain", "Old", "New", "Change", "Change %", "Interval", "Calls", "Check"]
}

fn check(change: &Change, unit: Unit) -> &'static str {
    match (change.verdict, unit) {
        _ if change.fails => "FAIL",
        (Verdict::Slower, Unit::Ns) => "slower",
        (Verdict::Faster, Unit::Ns) => "faster",
        (Verdict::Slower, Unit::Bytes) => "more",
        (Verdict::Faster, Unit::Bytes) => "less",
        (Verdict::StrayCalls, _) => "stray calls",
        (Verdict::CannotTell, _) if change.interval_percent.is_some() => "cannot tell",
        _ => "",
    }
}

fn interval([low, high]: [f64; 2]) -> String {
    match high < 1e6 {
        true => format!("{low:+.1}% to {high:+.1}%"),
        false => format!("{low:+.1}% or more"),
    }
}

/// The note under a table, on the rows that it does not show.
fn left_out(section: &Section) -> Option<String> {
    let same = section.rows.iter().filter(|change| change.verdict == Verdict::Same).count();
    match (section.omitted, same) {
        _ if section.changes().all(|change| change.verdict == Verdict::Same)
            && section.omitted == 0 =>
        {
            None
        }
        (0, 0) => None,
        (0, same) => Some(format!("{same} that did not change")),
        (omitted, same) => Some(format!("{} more", omitted + same)),
    }
}

/// The table's lines. A row that did not change has none. The sum has a line if anything changed.
fn lines(section: &Section) -> Vec<[String; COLUMNS]> {
    let line = |change: &Change| {
        let shown =
            |value: Option<u64>| value.map_or("-".to_owned(), |value| amount(section.unit, value));
        let sign = ["-", "", "+"][(change.gain().signum() + 1) as usize];
        let mark = if change.error > 0 { "~" } else { "" };
        let calls = match (change.old_count, change.new_count) {
            (Some(old), Some(new)) if old != new => format!("{old} → {new}"),
            (old, new) => old.or(new).map(|count| count.to_string()).unwrap_or_default(),
        };
        let has_domain = matches!(section.unit, Unit::Ns) && change.domain != DEFAULT_DOMAIN;
        [
            change.name.clone(),
            if has_domain { change.domain.clone() } else { String::new() },
            shown(change.old),
            shown(change.new),
            format!("{mark}{sign}{}", amount(section.unit, change.gain().unsigned_abs() as u64)),
            relative(change),
            change.interval_percent.map(interval).unwrap_or_default(),
            calls,
            check(change, section.unit).to_owned(),
        ]
    };
    let has_changed = |change: &&Change| change.verdict != Verdict::Same;
    let all = section.all.iter().filter(|_| section.changes().any(|change| has_changed(&change)));
    section.rows.iter().filter(has_changed).chain(all).map(line).collect()
}

fn heading(comparison: &Comparison) -> String {
    let (files, [old_ns, new_ns]) = (&comparison.files, comparison.wall_ns);
    let runs = match comparison.runs {
        [1, 1] => String::new(),
        [old, new] => format!(", as medians of {old} and {new} runs"),
    };
    format!("{} ({}) → {} ({}){runs}", files[0], time(old_ns), files[1], time(new_ns))
}

fn listed(names: impl Iterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    if names.len() > NAMED {
        let others = names.drain(NAMED..).count();
        names.push(format!("and {others} more"));
    }
    names.join(", ")
}

/// `failed` or `passed`, with the reason. `None` without `--fail-above`.
pub fn verdict(comparison: &Comparison) -> Option<(&'static str, String)> {
    let percent = comparison.fail_above_percent?;
    let changes = || comparison.sections.iter().flat_map(Section::changes);
    let named = |change: &Change| format!("{} ({})", change.name, relative(change));
    if comparison.failed {
        let failing = listed(comparison.failing().map(|(section, change)| {
            if section.is_tail { format!("the p99 of {}", named(change)) } else { named(change) }
        }));
        let costlier = comparison.costlier_in_doubt().map(|it| {
            format!("; {} seems to have cost more, but these runs cannot tell", named(it))
        });
        return Some((
            "failed",
            format!("grew by more than {percent}%: {failing}{}", costlier.unwrap_or_default()),
        ));
    }
    let mut floors = Vec::from_iter(comparison.sections.iter().map(|it| amount(it.unit, it.floor)));
    floors.dedup();
    let doubts = [
        (
            "a few stray calls are all that grew in",
            listed(changes().filter(|it| it.verdict == Verdict::StrayCalls).map(named)),
        ),
        ("these runs cannot tell for", listed(comparison.in_doubt().map(named))),
    ];
    let doubts = Vec::from_iter(
        doubts
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(what, names)| format!("; {what} {names}")),
    );
    let grew = if doubts.is_empty() { "grew" } else { "is shown to have grown" };
    Some((
        "passed",
        format!(
            "nothing {grew} by more than {percent}% and the noise floor ({}){}",
            floors.join(", "),
            doubts.concat()
        ),
    ))
}

fn closing_lines(comparison: &Comparison) -> impl Iterator<Item = (&'static str, String)> {
    let is_same =
        comparison.sections.iter().flat_map(Section::changes).all(|it| it.verdict == Verdict::Same);
    let same = is_same.then(|| ("same", "no row changed".to_owned()));
    let warnings = comparison.warnings.iter().map(|warning| ("warning", warning.clone()));
    let incomplete = comparison.incomplete.iter().map(|run| ("incomplete", run.clone()));
    same.into_iter().chain(warnings).chain(incomplete).chain(verdict(comparison))
}

pub fn table(comparison: &Comparison) -> impl fmt::Display {
    fmt::from_fn(|f| {
        writeln!(f, "opscope: {}", printable(&heading(comparison)))?;
        for section in &comparison.sections {
            write_table(f, headings(section), 2, &lines(section))?;
            if let Some(rows) = left_out(section) {
                writeln!(f, "(and {rows})")?;
            }
        }
        closing_lines(comparison)
            .try_for_each(|(word, text)| writeln!(f, "\n{word}: {}", printable(&text)))
    })
}

/// Wraps `text` in a Markdown code span, so that none of it is read as markup, a link or a mention.
fn code(text: &str, in_table: bool) -> String {
    let text = printable(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if fence.len() > 1 { " " } else { "" };
    // A table is split at its bars before code spans are read.
    let text = if in_table { text.replace("\\|", "\\u{7c}").replace('|', "\\|") } else { text };
    if text.is_empty() { text } else { format!("{fence}{padding}{text}{padding}{fence}") }
}

pub fn markdown(out: &mut dyn Write, comparison: &Comparison) -> Result<()> {
    writeln!(out, "### opscope: {}", code(&heading(comparison), false))?;
    for (word, text) in closing_lines(comparison) {
        writeln!(out, "\n**{word}**: {}", code(&text, false))?;
    }
    for section in &comparison.sections {
        let mut lines = lines(section);
        if lines.is_empty() {
            continue;
        }
        lines.iter_mut().flat_map(|line| &mut line[..2]).for_each(|cell| *cell = code(cell, true));
        let used: Vec<_> = (0..COLUMNS)
            .filter(|&index| lines.iter().any(|line| !line[index].is_empty()))
            .collect();
        let join = |cell: &dyn Fn(usize) -> String| {
            used.iter().map(|&index| cell(index)).collect::<Vec<_>>().join(" | ")
        };
        let title = match section.unit {
            Unit::Ns => section.title.clone(),
            Unit::Bytes => code(&section.title, true),
        };
        writeln!(
            out,
            "\n| {} |",
            join(&|index| if index == 0 { title.clone() } else { headings(section)[index].into() })
        )?;
        writeln!(out, "| {} |", join(&|index| if index < 2 { ":--" } else { "--:" }.into()))?;
        for line in &lines {
            writeln!(out, "| {} |", join(&|index| line[index].clone()))?;
        }
        if let Some(rows) = left_out(section) {
            writeln!(out, "\nAnd {rows}.")?;
        }
    }
    Ok(())
}
