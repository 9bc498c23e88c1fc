//! The layer for `tracing`.

mod composing;
mod fields;
mod numbers;
mod spans;

use opscope::tracing::Layer;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::prelude::*;

/// Makes `layer` this thread's subscriber.
fn install(layer: Layer) -> DefaultGuard {
    tracing_subscriber::registry().with(layer).set_default()
}

fn paths_are(report: &opscope::Report, expected: &[(&str, u64)]) {
    let paths = opscope_tests::paths(report);
    let paths: Vec<_> = paths.iter().map(|(path, count)| (path.as_str(), *count)).collect();
    assert_eq!(paths, expected);
}
