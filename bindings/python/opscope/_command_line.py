"""Tells the `opscope` command from the programs that import the package."""

import os
import sys


def is_the_command() -> bool:
    """To be asked while the package is being imported."""
    arguments = getattr(sys, "argv", None) or [""]
    if arguments[0] == "-m":
        # Python is still looking for the module, whose name stands just before its arguments.
        return sys.orig_argv[-len(arguments)] in ("opscope", "-mopscope")
    return os.path.basename(arguments[0]) in ("opscope", "opscope.exe")
