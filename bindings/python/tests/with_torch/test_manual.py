"""Runs the examples of the manual's page on PyTorch."""

import manual
import pytest

BLOCKS = [it for it in manual.blocks("python") if it.page == "docs/pytorch.md"]


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_pytorch_example(block, script):
    printed = script(block.program()).stdout
    assert ("Growth" if "snapshot" in block.program() else "Operator") in printed
