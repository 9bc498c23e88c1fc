"""The released training example, built with today's crates, still obeys the released variables."""

import re
import subprocess
import tempfile
from pathlib import Path

from common import RELEASE, TARGET, TODAY, attempt, fail_on, run
from packages import write_package

EXAMPLE = """
fastrand = "2"
lexopt = "0.3"

[[bin]]
name = "released-train"
path = "../release/examples/src/bin/train/main.rs"
"""
# The values that the release takes, and one that it refuses. The refusal shows that it is read.
VARIABLES = {
    "OPSCOPE_BUFFER_MB": (["1", "64"], "many"),
    "OPSCOPE_ENGINE": (["naive", "threaded", "Naive"], "unknown"),
    "OPSCOPE_FILTER": (["*", "io:*, -step"], "a,-"),
    "OPSCOPE_GPU": (["0", "1", "false", "true", "off", "on", "OFF"], "unknown"),
    "OPSCOPE_ON_FULL": (["drop", "wait", "ring", "Ring"], "unknown"),
    "OPSCOPE_REPORT": (["-", "r.json", "r.csv", "r.txt"], "{unknown}.json"),
    "OPSCOPE_TRACE": (["t.json", "t.json.gz", "{host}-{rank}-{pid}.json"], "{unknown}.json"),
}


def train(name: str, value: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        program = TARGET / "debug/released-train"
        return attempt(program, "--epochs=1", folder=Path(folder), **{name: value})


def names_in(tree: Path) -> set[str]:
    sources = tree.glob("*/src/**/*.rs")
    return {it for file in sources for it in re.findall(r'"(OPSCOPE_\w+)"', file.read_text())}


# Some are read only beside a GPU driver, so all that can be asked of them is to be in the sources.
problems = [f"no source names {it}" for it in sorted(names_in(RELEASE) - names_in(TODAY))]

package = write_package(TODAY, {"opscope": ["enable"], "opscope-engine": []}, EXAMPLE)
run("cargo", "build", "-q", folder=package)
for name, (taken, refused) in VARIABLES.items():
    for value in taken:
        done = train(name, value)
        if done.returncode != 0 or name in done.stderr:
            problems.append(f"{name}={value} is refused: {done.stderr.strip()}")
    if name not in train(name, refused).stderr:
        problems.append(f"{name} is not read: {refused!r} gives no error that names it")
fail_on(problems)
print(f"{len(VARIABLES)} variables are read, and take their released values")
