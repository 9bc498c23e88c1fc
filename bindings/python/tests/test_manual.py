"""Runs the manual's Python examples. Those of the page on PyTorch are in `with_torch`."""

import manual
import pytest

BLOCKS = [it for it in manual.blocks("python") if it.page != "docs/pytorch.md"]


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_python_example(block, script):
    assert script(block.program()).stderr == ""
