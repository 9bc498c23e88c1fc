"""Finishes the recording of a program that a Ctrl-C ends.

A recording that nobody finishes is finished by one of C's exit handlers. But after an uncaught
KeyboardInterrupt, CPython ends by raising the signal again, which skips those.
"""

import atexit
import sys

from . import _native


@atexit.register
def _finish_if_interrupted() -> None:
    # Python notes the exception that ended the program before it runs its exit handlers.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _native.finish_after_python()
