"""Fails if modules of a crate import each other in a circle.

    check_layers.py SOURCE_FOLDER... [--within SOURCE_FOLDER...]

A module is a file or a folder directly in the source. In the sources after `--within`, the files
of each folder are checked against each other too.
"""

import argparse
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


def imports(source: Path, folder: Path) -> dict[str, set[str]]:
    """What each module directly in `folder` uses of the others."""
    root = folder / ("lib.rs" if folder == source else "mod.rs")
    files = [it for it in folder.rglob("*.rs") if it not in (root, source / "main.rs")]
    module_of = {it: it.relative_to(folder).parts[0].removesuffix(".rs") for it in files}
    modules = set(module_of.values())
    # The root passes some of its modules' items on.
    homes = {}
    for module, items in re.findall(r"use (\w+)::([^;]*);", code_of(root)):
        if module in modules:
            homes.update(dict.fromkeys(re.findall(r"\w+(?=\s*(?:[,}]|$))", items), module))
    homes.update({module: module for module in modules})

    used = {root.name: modules & set(re.findall(r"(?<![\w:])(\w+)::", code_of(root)))}
    absolute = "::".join(["crate", *folder.relative_to(source).parts, ""])
    for file, module in module_of.items():
        depth = len(file.relative_to(folder).parts) - (file.name == "mod.rs")
        names = set(first_names(code_of(file), f"(?:{absolute}|{'super::' * depth})")) - {"super"}
        # What a folder's own file defines is one more module.
        found = {homes.get(it, it if folder == source else root.name) for it in names}
        used.setdefault(module, set()).update(found - {module})
    return used


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--within", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    places = [(source, source) for source in arguments.sources]
    places += [(source, it.parent) for source in arguments.within for it in source.rglob("mod.rs")]
    circles = []
    for source, folder in places:
        try:
            graphlib.TopologicalSorter(imports(source, folder)).prepare()
        except graphlib.CycleError as error:
            circles.append(f"{folder} has an import circle: {' -> '.join(reversed(error.args[1]))}")
    if circles:
        sys.exit("\n".join(circles))


if __name__ == "__main__":
    main()
