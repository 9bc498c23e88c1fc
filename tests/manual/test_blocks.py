"""No block of the manual goes untested unless it is listed with a reason."""

import json
import subprocess

import manual
import pytest

# Each of these has a test that takes every block in the language.
TESTED_LANGUAGES = {"rust", "python", "c", "cpp", "cmake", "sh", "console", "yaml", "json"}


def test_every_block_is_tested_or_listed():
    # A `text` block is a diagram, or what a program printed.
    others = [it for it in manual.BLOCKS if it.language not in {*TESTED_LANGUAGES, "text"}]
    assert [str(it) for it in others if it not in manual.EXCEPTIONS] == []


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_fence_belongs_to_a_block_that_was_found(page):
    assert "```" not in manual.FENCED.sub("", manual.PAGES[page])


def test_no_rust_block_has_lines_that_only_rustdoc_would_hide():
    rust = [it for it in manual.BLOCKS if it.language == "rust"]
    hiding = [it for it in rust if any(x.split()[:1] == ["#"] for x in it.text.splitlines())]
    assert [str(it) for it in hiding] == []


@pytest.mark.parametrize("block", manual.blocks("json"), ids=str)
def test_the_command_reads_a_json_example(block, built):
    command = [built["bin", "opscope"], "report", "-", "--strict", "-f", "json"]
    report = json.loads(subprocess.check_output(command, input=block.text.encode()))
    assert report["rows"] and report["warnings"] == []
