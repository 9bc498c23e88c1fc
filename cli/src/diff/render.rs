//! A comparison for a terminal, and for a pull request.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use opscope_format::names::DEFAULT_DOMAIN;
use opscope_format::report::grid::write_table;
use opscope_format::report::units::{bytes, time};
use opscope_format::text::printable;

use super::compare::{Change, Comparison, Section, Unit};

/// Failing rows that the verdict names.
const NAMED: usize = 5;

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

fn headings(section: &Section) -> [&str; 8] {
    [&section.title, "Domain", "Old", "New", "Change", "Change %", "Calls", "Check"]
}

fn lines(section: &Section) -> Vec<[String; 8]> {
    let line = |change: &Change| {
        let shown =
            |value: Option<u64>| value.map_or("-".to_owned(), |value| amount(section.unit, value));
        let sign = ["-", "", "+"][(change.gain().signum() + 1) as usize];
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
            format!("{sign}{}", amount(section.unit, change.gain().unsigned_abs() as u64)),
            relative(change),
            calls,
            if change.fails { "FAIL" } else { "" }.to_owned(),
        ]
    };
    section.changes().map(line).collect()
}

fn heading(comparison: &Comparison) -> String {
    let (files, [old_ns, new_ns]) = (&comparison.files, comparison.wall_ns);
    format!("{} ({}) → {} ({})", files[0], time(old_ns), files[1], time(new_ns))
}

/// A word and its reason, under `--fail-above`.
pub fn verdict(comparison: &Comparison) -> Option<(&'static str, String)> {
    let percent = comparison.fail_above_percent?;
    if !comparison.failed {
        let floors = comparison.sections.iter().map(|section| amount(section.unit, section.floor));
        let floors = floors.collect::<Vec<_>>().join(", ");
        return Some((
            "passed",
            format!("nothing grew by more than {percent}% and the noise floor ({floors})"),
        ));
    }
    let failing =
        comparison.sections.iter().flat_map(Section::changes).filter(|change| change.fails);
    let mut names: Vec<_> =
        failing.map(|change| format!("{} ({})", change.name, relative(change))).collect();
    if names.len() > NAMED {
        let others = names.drain(NAMED..).count();
        names.push(format!("and {others} more"));
    }
    Some(("failed", format!("grew by more than {percent}%: {}", names.join(", "))))
}

fn closing_lines(comparison: &Comparison) -> impl Iterator<Item = (&'static str, String)> {
    comparison
        .warnings
        .iter()
        .map(|warning| ("warning", warning.clone()))
        .chain(verdict(comparison))
}

pub fn table(comparison: &Comparison) -> impl fmt::Display {
    fmt::from_fn(|f| {
        writeln!(f, "opscope: {}", printable(&heading(comparison)))?;
        for section in &comparison.sections {
            write_table(f, headings(section), 2, &lines(section))?;
            if section.omitted > 0 {
                writeln!(f, "(and {} more)", section.omitted)?;
            }
        }
        closing_lines(comparison)
            .try_for_each(|(word, text)| writeln!(f, "\n{word}: {}", printable(&text)))
    })
}

/// A code span: in one, no text is markup, a link or a mention.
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
        lines.iter_mut().flat_map(|line| &mut line[..2]).for_each(|cell| *cell = code(cell, true));
        let used: Vec<_> =
            (0..8).filter(|&index| lines.iter().any(|line| !line[index].is_empty())).collect();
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
        if section.omitted > 0 {
            writeln!(out, "\nAnd {} more.", section.omitted)?;
        }
    }
    Ok(())
}
