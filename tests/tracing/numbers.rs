use opscope::tracing::layer;
use opscope_tests::{advance, counts, record_exactly, times};
use tracing::{Span, trace_span};

use crate::{install, paths_are};

fn load(layers: usize) -> Vec<(Span, Span)> {
    (0..layers).map(|_| (trace_span!("layer"), trace_span!("attention"))).collect()
}

fn forward(model: &[(Span, Span)]) {
    for (index, (layer, attention)) in model.iter().enumerate() {
        layer.in_scope(|| attention.in_scope(|| advance(if index == 1 { 50 } else { 1 })));
    }
}

#[test]
fn stored_spans_share_a_row_unless_they_are_numbered() {
    let _subscriber = install(layer());
    let (report, _) = record_exactly(|| forward(&load(2)));
    paths_are(&report, &[("layer", 2), ("layer/attention", 2)]);

    let _subscriber = install(layer().numbered("block").numbered("lay*"));
    let (report, _) = record_exactly(|| forward(&load(2)));
    paths_are(
        &report,
        &[("layer[0]", 1), ("layer[0]/attention", 1), ("layer[1]", 1), ("layer[1]/attention", 1)],
    );
    assert_eq!(times(&report, "layer[1]"), (1, 50, 0));
    assert_eq!(times(&report, "attention"), (2, 51, 51));
}

#[test]
fn a_model_that_is_loaded_again_gets_the_same_numbers() {
    let _subscriber = install(layer().numbered("layer"));
    let (report, _) = record_exactly(|| (0..3).for_each(|_| forward(&load(2))));
    assert_eq!(counts(&report), [("attention", 6), ("layer[0]", 3), ("layer[1]", 3)]);
}

#[test]
fn spans_past_the_limit_keep_the_plain_name() {
    let _subscriber = install(layer().numbered("layer"));
    // The filler sends most of the layers to the registry's extensions.
    let (report, _) = record_exactly(|| {
        let _filler: Vec<_> = (0..8000).map(|_| trace_span!("filler")).collect();
        (0..2).for_each(|_| forward(&load(1030)));
    });
    assert_eq!((times(&report, "layer[1023]").0, times(&report, "layer").0), (2, 12));
}

#[test]
fn each_recording_counts_the_spans_that_have_no_number() {
    let _subscriber = install(layer().numbered("layer"));
    let mut model = Vec::new();
    let warning = ["6 `tracing` spans got no number, because 1024 of their name were alive"];
    assert_eq!(record_exactly(|| model = load(1030)).0.warnings, warning);
    assert_eq!(record_exactly(|| forward(&model)).0.warnings, warning);
    model.clear();
    assert_eq!(record_exactly(|| ()).0.warnings, [""; 0]);
}
