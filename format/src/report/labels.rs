//! The words that every form of a report shares: rows' labels, and cautions.

use std::collections::HashMap;

use super::{Lost, Report};
use crate::text;

/// The loss and the warnings, as sentences.
pub fn cautions(report: &Report) -> impl Iterator<Item = String> {
    let Lost { events, gpu_records, invalid_gpu_records: invalid } = report.lost;
    let losses = [
        (events, format!("the trace lacks {events} events; the statistics include them")),
        (
            gpu_records,
            format!("{gpu_records} records of GPU work were dropped, and are in no figure"),
        ),
        (invalid, format!("{invalid} records of GPU work had invalid times, and are in no figure")),
    ];
    let losses = losses.into_iter().filter(|&(count, _)| count > 0).map(|(_, loss)| loss);
    let unfinished = "this report is unfinished: it was made while the recording ran";
    let unfinished = report.unfinished.then(|| unfinished.to_owned());
    #[cfg(feature = "samples")]
    let losses = losses.chain(super::sampled::cautions(report));
    unfinished
        .into_iter()
        .chain(losses)
        .chain(report.estimate_caution())
        .chain(report.warnings.iter().cloned())
        .chain(report.metric_remarks())
}

/// Gives a row's name, with its module where another row has that name too, and its variant.
pub fn labeller(
    report: &Report,
) -> impl Fn(&str, &str, &Option<String>, &Option<String>) -> String {
    let mut seen: HashMap<(&str, &str), (&Option<String>, bool)> = HashMap::new();
    for row in &report.rows {
        let (first, collides) =
            seen.entry((&row.domain, &row.name)).or_insert((&row.module, false));
        *collides |= **first != row.module;
    }
    move |domain, name, module, variant| {
        let seen: &HashMap<(&str, &str), _> = &seen;
        let name = match (module, seen.get(&(domain, name))) {
            (Some(module), Some((_, true))) => text::with_module(name, module),
            _ => text::visible(name.to_owned()),
        };
        text::with_variant(name, variant.as_deref())
    }
}
