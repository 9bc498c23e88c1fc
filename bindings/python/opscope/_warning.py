"""Warnings that never break the program."""

import inspect
import sys
import warnings


def warn(message: str) -> None:
    """Blames the nearest caller that is not opscope's."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=level)
    except RuntimeWarning:
        # Where warnings are errors, recording must still not break the call.
        print(message, file=sys.stderr)
