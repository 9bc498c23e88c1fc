"""Programs that use the released crates' features, items and macros still compile and run."""

import json
import shutil
from pathlib import Path

import rust_uses
from common import RELEASE, TARGET, TODAY, fail_on, run
from packages import published, write_package

HERE = Path(__file__).resolve().parent
# The crates whose types appear in public signatures, in the versions that the release took.
FOREIGN = """
cudarc = { version = "0.19", default-features = false, optional = true }
serde = "1"
tracing-core = { version = "0.1", default-features = false, optional = true }
tracing-subscriber = { version = "0.3", default-features = false, optional = true }

[lib]
path = "lib.rs"
"""
FIXTURE = """
async-trait = "0.1"
tempfile = "3"

[[test]]
name = "released-macros"
path = "../release/tests/fixtures/edition2024/src/lib.rs"
"""
PYTHON_ENGINE = """
opscope = {{ path = {runtime}, features = ["enable", "cuda", "itt", "perf"] }}
pyo3 = "0.30"

[lib]
path = "../release/bindings/python-engine/src/lib.rs"
"""


def implied(features: dict[str, list[str]], name: str) -> set[str]:
    """A feature, and those of the same package that it switches on."""
    others = [implied(features, it) for it in features[name] if it in features]
    return {name}.union(*others)


def check_features(workspace: str) -> None:
    problems = []
    for name, package in published(RELEASE / workspace).items():
        if name not in published(TODAY / workspace):
            problems.append(f"the crate {name} is gone")
            continue
        old, new = package["features"], published(TODAY / workspace)[name]["features"]
        for feature in old:
            if feature not in new:
                problems.append(f"{name} has lost the feature {feature}")
            elif lost := implied(old, feature) - implied(new, feature):
                problems.append(f"{name}'s feature {feature} no longer switches on {sorted(lost)}")
    fail_on(problems)


def check_items(features: list[str]) -> None:
    crates = {name: features if name == "opscope" else [] for name in published(RELEASE)}
    if "cudarc" not in features:
        # The command switches features of opscope on, so only the pass with all of them has it.
        del crates["opscope-cli"]
    before = write_package(RELEASE, crates, FOREIGN)
    (before / "lib.rs").touch()
    selected = [f"--package={name}" for name in crates]
    rustdoc = str(HERE / "rustdoc-json")
    files = [TARGET / "doc" / f"{name.replace('-', '_')}.json" for name in crates]
    for file in files:
        # Cargo skips rustdoc if it finds HTML pages, and the JSON may be that of other features.
        shutil.rmtree(file.with_suffix(""), ignore_errors=True)
        file.unlink(missing_ok=True)
    run("cargo", "doc", "-q", "--no-deps", "--lib", *selected, folder=before, RUSTDOC=rustdoc)
    lines = rust_uses.program([json.loads(file.read_text()) for file in files])

    today = write_package(TODAY, crates, FOREIGN)
    by_hand = (HERE / "returned_closures.rs").read_text()
    (today / "lib.rs").write_text("\n".join(["#![allow(warnings)]", *lines, by_hand]))
    foreign = ["--all-features"] * ("cudarc" in features)
    run("cargo", "check", "-q", *foreign, folder=today)
    print(f"{len(lines)} uses of public items compile with the features {features}", flush=True)


def check_macros(features: list[str]) -> None:
    today = write_package(TODAY, {"opscope": features}, FIXTURE)
    result = run("cargo", "test", "-q", folder=today).strip().splitlines()[-1]
    print(f"the released macro tests with the features {features}: {result}", flush=True)


def check_python_engine() -> None:
    """The example calls the one public function of opscope-pyo3."""
    rest = PYTHON_ENGINE.format(runtime=json.dumps(str(TODAY / "runtime")))
    today = write_package(TODAY, {"opscope-pyo3": []}, rest, "bindings")
    run("cargo", "check", "-q", folder=today)
    print("the released engine with a Python module compiles")


check_features(".")
check_features("bindings")
for features in ([], ["enable"], list(published(RELEASE)["opscope"]["features"])):
    check_items(features)
for features in ([], ["enable"]):
    check_macros(features)
check_python_engine()
