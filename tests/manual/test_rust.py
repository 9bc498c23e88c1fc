"""Builds each Rust block against the libraries of the workspace's tests, and runs it."""

import subprocess
from pathlib import Path

import manual
import pytest

CRATES = ["opscope", "opscope_engine", "rayon", "tokio", "tracing_subscriber"]


def whole_program(block):
    # The manual writes this comment for a body that does not matter.
    source = block.program().replace("/* … */", "Default::default()")
    if "fn main(" in source:
        return source
    result = "impl std::process::Termination"
    return f"fn main() -> {result} {{\n{source}}}\n"


@pytest.mark.parametrize("block", manual.blocks("rust"), ids=str)
def test_a_rust_example(block, built, tmp_path):
    (tmp_path / "example.rs").write_text(whole_program(block), encoding="utf-8")
    externs = [f"--extern={name}={built['lib', name]}" for name in CRATES]
    dependencies = f"-Ldependency={Path(built['lib', 'rayon']).parent}"
    # A function that nothing calls would not be run, so it is an error. A context can call it.
    options = ["--edition=2024", "-Aunused", "-Ddead_code", "-Cstrip=debuginfo"]
    command = ["rustc", *options, dependencies, *externs, "example.rs"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if block.attributes:
        attribute, _, code = block.attributes.partition(",")
        assert attribute == "compile_fail", "list a block that cannot run in manual_exceptions.py"
        assert f"error[{code}]" in compiled.stderr
        return
    assert compiled.returncode == 0, compiled.stderr
    ran = subprocess.run(["./example"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    (tmp_path / "example").unlink()
    assert ran.returncode == 0, ran.stderr
