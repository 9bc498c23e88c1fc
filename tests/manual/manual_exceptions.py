"""The blocks that the manual's tests leave out, under the reason for each.

An entry is a page, and some text that exactly one of its blocks has.
"""

TESTED_ELSEWHERE = {
    "This needs candle, so `.ci/candle` runs it as a doctest.": [
        "docs/candle.md: BertModel::load",
    ],
    "This needs wgpu, so `.ci/wgpu` builds it as a doctest.": [
        "docs/wgpu.md: request_device",
    ],
    "The tests of `bindings/python-engine` check that this is the source of that module.": [
        "docs/python.md: #[pymodule]",
    ],
    "The tests that need PyTorch run this, with scripts of their own.": [
        "docs/pytorch.md: opscope run",
    ],
    "`.ci/parquet` runs these with DuckDB.": [
        "docs/export.md: with by_rank",
        "docs/export.md: quantile_cont",
        "docs/export.md: with slowest",
    ],
    "`.ci/perfetto` runs this with Perfetto's importer.": [
        "docs/formats.md: with linked",
    ],
}

NOT_TESTED = {
    "These build or install opscope. Other tests do that too, but not with these exact lines.": [
        "README.md: tests/run",
        "README.md: cargo add --git",
        "docs/c.md: bindings/c/install",
        "docs/python.md: pip install",
        "docs/release-builds.md: RUSTFLAGS=",
    ],
    "These are parts of a user's Cargo files, and each would need a build of its own.": [
        "docs/candle.md: [dependencies]",
        "docs/gpu.md: [features]",
        "docs/python.md: [dependencies]",
        "docs/release-builds.md: [dependencies]",
        "docs/wgpu.md: [dependencies]",
    ],
    "This downloads a model.": [
        "docs/candle.md: downloads MiniLM",
    ],
    "These need a vendor's profiler.": [
        "docs/vendor-tools.md: vtune -collect",
        "docs/vendor-tools.md: ncu --nvtx",
    ],
}

#: The task pages are run without these blocks, whose command lines and variables are still checked.
NOT_RUN_IN_TASKS = {
    "This needs a user's own repository, in a CI job.": [
        "docs/tasks/gate.md: git worktree add",
    ],
    "These need a cluster.": [
        "docs/tasks/production.md: kubectl exec",
        "docs/tasks/production.md: srun ./train",
        "docs/tasks/production.md: srun sh -c",
    ],
}
