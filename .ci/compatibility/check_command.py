"""The released command lines still work, and the stored files open whole."""

import json
import re
import shutil
from collections.abc import Iterator
from typing import Any

from common import RELEASE, TARGET, TODAY, attempt, fail_on, run
from packages import write_package

OLD, NEW = TARGET / "debug/released-opscope", TARGET / "debug/opscope"
STORED = RELEASE / "tests/stored"
TRACE = str(STORED / "v1/trace.json")
# What each subcommand needs besides the option that is being tried.
OPERANDS = {"report": [TRACE], "diff": [TRACE, TRACE], "merge": [TRACE], "completions": ["bash"]}
# The values to try for an option whose help lists none, by the name that the help gives them.
VALUES = {
    "FILE": ["output.txt", "-"],
    "OUT": ["output.json", "output.json.gz", "-"],
    "GLOBS": ["*", "-step,io:*"],
    "N": ["3"],
    "PERCENT": ["10%", "0.5%", "10"],
    "SIZE": ["0", "1B", "1KiB", "1MiB", "1GiB", "1kB", "1MB", "1GB"],
    "TIME": ["0", "1ns", "1us", "1µs", "1ms", "1.5s"],
}
NOT_IN_HELP = [["diff", TRACE, TRACE, "--format", "md"], ["report", TRACE, "--sort", "SELF"]]
OPTION = re.compile(r"^ +(?:(-\w), )?(--[\w-]+)?(?: ?<(\w+)>)?(?:\.\.\.)?  +(.*)", re.M)


def build() -> None:
    binary = '[[bin]]\nname = "released-opscope"\npath = "main.rs"'
    package = write_package(RELEASE, {"opscope-cli": []}, binary)
    shutil.copy2(RELEASE / "cli/src/main.rs", package)
    run("cargo", "build", "-q", folder=package)
    run("cargo", "build", "-q", "-p", "opscope-cli", folder=TODAY)


def lines_from_help(words: list[str], operands: list[str]) -> Iterator[list[str]]:
    """A command line for each spelling of each option in the release's help, with each value."""
    for short, long, value_name, text in OPTION.findall(run(OLD, *words, "-h")):
        listed = re.search(r"\[possible values: (.*?)\]", text)
        if long:
            values = listed[1].split(", ") if listed else VALUES[value_name] if value_name else []
            for flag in filter(None, [short, long]):
                for given in [[it] for it in values] or [[]]:
                    yield [*words, *operands, flag, *given]
        elif listed:
            yield from ([*words, it] for it in listed[1].split(", "))


def check_lines() -> None:
    lines = [*NOT_IN_HELP, *lines_from_help([], [])]
    for name in re.findall(r"^  (\w+)  ", run(OLD, "-h"), re.M):
        lines += [[name]] if name == "help" else lines_from_help([name], OPERANDS[name])
    problems = []
    for line in lines:
        # The release refuses some options unless another is given too.
        line += ["--format", "folded"] * ("--gpu" in line)
        run(OLD, *line)
        if (done := attempt(NEW, *line)).returncode != 0:
            problems.append(f"opscope {' '.join(line)}: {done.stderr.partition(chr(10))[0]}")
    fail_on(problems)
    print(f"{len(lines)} released command lines work")


def missing(old: Any, new: Any, place: str) -> Iterator[str]:
    """The values that `new` lacks or has changed. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from missing(value, new.get(key, "nothing"), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{place} has {len(new)} items, and had {len(old)} in the release"
        else:
            for index, (before, now) in enumerate(zip(old, new, strict=True)):
                yield from missing(before, now, f"{place}[{index}]")
    elif old != new:
        yield f"{place} is {new!r}, and was {old!r} in the release"


def check_stored() -> None:
    files = sorted(it.relative_to(RELEASE) for it in STORED.glob("*/*"))
    for file in files:
        if (
            not (TODAY / file).is_file()
            or (TODAY / file).read_bytes() != (RELEASE / file).read_bytes()
        ):
            raise SystemExit(f"{file} is not the file that was released")
        old, new = (
            json.loads(run(it, "report", RELEASE / file, "-f", "json")) for it in (OLD, NEW)
        )
        problems = list(missing(old, new, f"{file}: report"))
        # The release leaves the key out when it has nothing to warn of.
        problems += [f"{file}: {it}" for it in new.get("warnings", []) if "warnings" not in old]
        fail_on(problems)
    print(f"{len(files)} stored files are unchanged, and give every value that the release gave")


build()
check_lines()
check_stored()
