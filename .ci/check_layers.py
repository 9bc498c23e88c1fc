"""Fails if the top-level modules of a crate import each other in a circle.

    check_layers.py SOURCE_FOLDER...

A module is a file or a folder directly in the source. Files in one folder may use each other.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def code_of(file: Path) -> str:
    """Without comments and inline tests."""
    text = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
    return re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", text)[0]


def first_names(code: str, prefix: str) -> Iterator[str]:
    """`a` and `b`, for `crate::a::x` and `crate::{b::{y, z}}`."""
    for found in re.finditer(rf"(?<![\w:$]){prefix}(?:(\w+)|\{{([^;]*)\}};)", code):
        names, nested = found[1] or found[2], 1
        while nested:
            names, nested = re.subn(r"\{[^{}]*\}", "", names)
        yield from re.findall(r"(?:^|,)\s*(\w+)", names)


def imports(source: Path) -> dict[str, set[str]]:
    files = [it for it in source.rglob("*.rs") if it not in (source / "lib.rs", source / "main.rs")]
    module_of = {it: it.relative_to(source).parts[0].removesuffix(".rs") for it in files}
    # The root passes some of its modules' items on.
    homes = {}
    for module, items in re.findall(r"use (\w+)::([^;]*);", code_of(source / "lib.rs")):
        if module in module_of.values():
            homes.update(dict.fromkeys(re.findall(r"\w+(?=\s*(?:[,}]|$))", items), module))
    homes.update({module: module for module in module_of.values()})

    used: dict[str, set[str]] = {}
    for file, module in module_of.items():
        depth = len(file.relative_to(source).parts) - (file.name == "mod.rs")
        names = first_names(code_of(file), f"(?:crate::|{'super::' * depth})")
        used.setdefault(module, set()).update({homes.get(it, module) for it in names} - {module})
    return used


def main() -> None:
    for source in map(Path, sys.argv[1:]):
        try:
            graphlib.TopologicalSorter(imports(source)).prepare()
        except graphlib.CycleError as error:
            sys.exit(f"{source} has an import circle: {' -> '.join(reversed(error.args[1]))}")


if __name__ == "__main__":
    main()
