"""Annotates every model of a program that does not do so itself.

`opscope.pth` imports this as Python starts, if `OPSCOPE_TORCH` is 1. `opscope run` sets that.
"""

import sys
from typing import Any

from ._imports import once_imported
from ._torch_wrappers import Settings
from .torch import Annotation


def _annotate_all(torch: Any) -> None:
    try:
        Annotation(torch, Settings(operators=True, memory=True, discovers=True), [])
    except Exception as error:
        print(f"opscope: PyTorch is not recorded: {error}", file=sys.stderr)


once_imported("torch", _annotate_all)
