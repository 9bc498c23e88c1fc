"""The interface of `mxnet.profiler`: change the import to `from opscope import profiler`.

    profiler.set_config(filename="profile.json", aggregate_stats=True)
    profiler.set_state("run")
    ...
    profiler.set_state("stop")
    print(profiler.dumps())
    profiler.dump()

`profile_process` is always "worker": there is no parameter server to steer.
"""

import contextlib
import warnings
from typing import Any

from . import _native
from ._command_line import is_the_command as _is_the_command
from ._native import Block, Counter, Domain, Event, Frame, Marker, Task
from ._options import as_text
from ._scopes import refuse_suspension

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "create_counter",
    "create_domain",
    "create_event",
    "create_frame",
    "create_task",
    "decrement_counter",
    "destroy_counter",
    "destroy_domain",
    "destroy_event",
    "destroy_frame",
    "destroy_handle",
    "destroy_task",
    "dump",
    "dump_profile",
    "dumps",
    "event_start",
    "event_stop",
    "frame_start",
    "frame_stop",
    "increment_counter",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "scope",
    "set_append_mode",
    "set_config",
    "set_continuous_dump",
    "set_counter",
    "set_instant_marker",
    "set_state",
    "task_start",
    "task_stop",
    "tune_pause",
    "tune_resume",
]


def set_config(**kwargs: Any) -> None:
    """Sets these keys, and gives the others their defaults. An unknown key raises ValueError.

    filename="profile.json": the trace's path.
    aggregate_stats=False: keeps the statistics for `dumps`.
    continuous_dump=True, dump_period=1.0: a run after a final dump extends the trace, which is
        brought up to date at this period in seconds.
    profile_memory=True, profile_all=False: either one includes memory.
    gpu_memory_profile_filename_prefix="gpu_memory_profile": where each dump lists GPU blocks.
    profile_symbolic, profile_imperative, profile_api: accepted, and mean nothing here.
    filter, report, buffer_mb, on_full, min_duration, metrics, gpu, gpu_kernels, gpu_memory: as in
        `opscope.profile`.
    """
    _native.mx_set_config(as_text(kwargs))


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Starts or goes on recording with "run", and stops with "stop"."""
    _native.mx_set_state(state, profile_process)


def pause(profile_process: str = "worker") -> None:
    """Stops timing, on all threads, until `resume`. It does not nest."""
    _native.mx_set_paused(True, profile_process)


def resume(profile_process: str = "worker") -> None:
    """Undoes `pause`. It never starts a recording."""
    _native.mx_set_paused(False, profile_process)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Brings the trace up to date, without the GIL. If `finished`, nothing more is written."""
    _native.mx_dump(bool(finished), profile_process)


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """The aggregates as a "table" or as "json", or "" without `aggregate_stats`.

    `sort_by` is "total", "avg", "min", "max" or "count". `reset` clears them afterwards.
    """
    return _native.mx_dumps(bool(reset), format, sort_by, bool(ascending))


def set_continuous_dump(continuous_dump: bool = True, delay_in_seconds: float = 1.0) -> None:
    """Sets `continuous_dump` and `dump_period` alone, for the next trace."""
    _native.mx_set_continuous_dump(bool(continuous_dump), delay_in_seconds)


def set_append_mode(mode: bool) -> None:
    """Makes the next traces extend the file that is there, until `set_config`."""
    _native.mx_set_append_mode(bool(mode))


class scope(Block, contextlib.ContextDecorator):
    """Tags the memory that a block allocates, and gives the full name. It times nothing.

    With `append_mode`, the name stands under the enclosing scope's.
    """

    def __init__(self, name: str = "<unk>:", append_mode: bool = True) -> None:
        self._name = name
        self._append_mode = bool(append_mode)

    def __enter__(self) -> str:
        refuse_suspension("a memory scope")
        self._held, name = _native.mx_scope(self._name, self._append_mode)
        return name


def _deprecated(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old}() is deprecated: use profiler.{new}()", stacklevel=3)


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """Deprecated: use `set_config`. `mode` means nothing here."""
    _deprecated("profiler_set_config", "set_config")
    if mode not in ("symbolic", "imperative", "api", "memory", "all"):
        raise ValueError(
            f"invalid mode {mode!r}: expected symbolic, imperative, api, memory or all"
        )
    set_config(filename=filename)


def profiler_set_state(state: str = "stop") -> None:
    """Deprecated: use `set_state`."""
    _deprecated("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """Deprecated: use `dump`."""
    _deprecated("dump_profile", "dump")
    dump(True)


# The flat functions of MXNet's early versions, whose handles are the objects.
create_domain = Domain
create_task = Task
create_frame = Frame
create_event = Event
create_counter = Counter
task_start = frame_start = event_start = Task.start
task_stop = frame_stop = event_stop = Task.stop
set_counter = Counter.set_value
increment_counter = Counter.increment
decrement_counter = Counter.decrement
tune_pause = pause
tune_resume = resume


def set_instant_marker(domain: Domain, name: str, scope: str = "process") -> None:
    """As `Marker(domain, name).mark(scope)`."""
    Marker(domain, name).mark(scope)


def destroy_handle(handle: object) -> None:
    """Does nothing: an object ends with its last reference."""


destroy_domain = destroy_task = destroy_frame = destroy_event = destroy_counter = destroy_handle

# The `opscope` command imports this too, and must not overwrite the files of a program it runs.
if not _is_the_command():
    _native.mx_start_if_asked()
