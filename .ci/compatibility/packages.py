"""Cargo packages that depend on the released crates, or on today's."""

import json
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from common import RELEASE, TODAY, WORK, run


@cache
def published(workspace: Path) -> dict[str, dict[str, Any]]:
    """Cargo's description of each package that a workspace publishes, by name."""
    text = run("cargo", "metadata", "--no-deps", "--format-version=1", folder=workspace)
    return {it["name"]: it for it in json.loads(text)["packages"] if it["publish"] != []}


def write_package(
    tree: Path, crates: dict[str, list[str]], rest: str, workspace: str = "."
) -> Path:
    """Makes a package that depends on these crates of a tree, with these features.

    The crates lie outside its workspace, so cargo tells their artifacts apart by absolute path. The
    release can therefore share the target folder, and the dependencies that are built there.
    """
    name = "with-release" if tree == RELEASE else "with-today"
    folder = WORK / name
    folder.mkdir(exist_ok=True)
    shutil.copy(TODAY / workspace / "Cargo.lock", folder)
    lines = ["[workspace]", "[package]", f'name = "{name}"', 'edition = "2024"', "[dependencies]"]
    for crate, features in crates.items():
        path = json.dumps(str(Path(published(tree / workspace)[crate]["manifest_path"]).parent))
        lines.append(f"{crate} = {{ path = {path}, features = {json.dumps(features)} }}")
    (folder / "Cargo.toml").write_text("\n".join([*lines, rest]))
    return folder
