"""Brings a recording to the workers of `multiprocessing`, however they are started.

A forked worker inherits its parent's recording. One that is spawned, or comes from a fork server,
inherits nothing, and a fork server has the environment of the day on which it began. But each gets
a pickle of its `Process`, with the settings that `multiprocessing` hands down. One of those
settings makes the process a worker when it is unpickled.
"""

import contextlib
import os
import sys
from typing import Any

from . import _native

Parent = tuple[str, str]


class _Inheritance:
    """It is pickled when a worker starts, and so knows the recording that runs at that time."""

    def __init__(self) -> None:
        self.options: dict[str, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parent = None if self.options is None else _native.note_child()
        if parent is None:
            # This does not make the worker import opscope.
            return (tuple, ())
        return (_inherit, (self.options, parent))


_inheritance = _Inheritance()


def _inherit(options: dict[str, str], parent: Parent) -> _Inheritance:
    _native.become_worker(options, parent)
    _inheritance.options = options
    _watch_worker_exit()
    return _inheritance


def hand_down(options: dict[str, str] | None) -> None:
    """Gives these options to the workers that start from now on. None gives them no recording."""
    _inheritance.options = options
    if options is None:
        return
    import multiprocessing.process

    # A `Process` copies its parent's settings when it is made, which may have been before now.
    made = list(getattr(multiprocessing.process, "_dangling", ()))
    for process in [multiprocessing.current_process(), *made]:
        getattr(process, "_config", {})[__name__] = _inheritance
    if "dir" in options and multiprocessing.active_children():
        _native.add_warning(
            "workers that were started before this profile are not in its report; "
            "start them inside it, or set OPSCOPE_DIR and read that folder"
        )


def _save_figures() -> None:
    # A dump would start the recording of a worker that has reached no annotation.
    if _native.is_recording():
        with contextlib.suppress(OSError):
            _native.dump()


def _save_at_exit(_: object) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, _save_figures, exitpriority=-100)


_is_watching = False


def _watch_worker_exit() -> None:
    """A forked worker ends by `os._exit`, which would lose its last second of counters."""
    global _is_watching
    util = sys.modules.get("multiprocessing.util")
    if not _is_watching and hasattr(util, "register_after_fork") and util is not None:
        _is_watching = True
        util.register_after_fork(_inheritance, _save_at_exit)


_watch_worker_exit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_worker_exit)

# A program that is started with a copy of `os.environ` must find the same folder from anywhere.
if os.environ.get("OPSCOPE_DIR") and not os.path.isabs(os.environ["OPSCOPE_DIR"]):
    with contextlib.suppress(OSError):
        os.environ["OPSCOPE_DIR"] = os.path.join(os.getcwd(), os.environ["OPSCOPE_DIR"])
