"""Starting and finishing a recording."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from . import _native, _workers
from ._options import as_text
from ._report import Report, command_function

File = str | os.PathLike[str]
Rules = Mapping[str, str | Sequence[str]]

# Keeps a recording going whose `profile` the program has let go of.
_running: set["profile"] = set()


class profile:
    """Records a block, or from `start` to `stop`. A process has one recording at a time.

        with opscope.profile("trace.json") as p:
            ...
        print(p.report)

    trace: the trace's path, with `{pid}`, `{rank}` and `{host}` filled in. Its extension chooses
        the format. None keeps statistics only.
    report: a path for the report, which ends in .json, .csv or .txt; "-" prints it on stderr.
    dir: a live folder, in which the recording outlives the process and can be watched from outside.
        Workers record into it too, and the report includes them.
    dump_on: with a ring, writes it out after a slow call, as `"request > 200ms"`.
    filter: globs on `name` or `domain:name`, in a list or with commas between; `-` excludes.
    split_by: a row for each value of these arguments, as `{"gemm": ["m", "n"]}`.
    metrics: any of `metric_names()` to collect around calls, as `{"gemm*": ["cpu_time"]}`.
    schedule: steps to skip, steps to record, and how often (0 for ever). Call `step` after each.
    buffer_mb, on_full: the budget for buffered events, and what happens past it.
    min_duration: seconds below which a span is left out of the trace, but still counted.
    overhead: a budget such as 0.01 or "1%", under which short calls are timed only at random.
    flush_period: seconds between updates of the trace on disk.
    append: extends an earlier trace. trace_form: "object" gives `{"traceEvents": …}`.
    gpu, gpu_kernels, gpu_memory: False leaves out the GPUs, or that part of their data.
    gpu_record_limit: after so many kernels CUPTI's tracing stops, or with 0 never.
    gpu_teardown: True detaches CUPTI from the driver at the end.
    """

    def __init__(
        self,
        trace: File | None = None,
        *,
        report: File | None = None,
        dir: File | None = None,
        dump_on: str | None = None,
        filter: str | list[str] | tuple[str, ...] | None = None,
        split_by: Rules | None = None,
        metrics: Rules | None = None,
        schedule: tuple[int, int, int] | None = None,
        buffer_mb: int | None = None,
        on_full: Literal["drop", "wait", "ring"] | None = None,
        min_duration: float | None = None,
        overhead: float | str | None = None,
        flush_period: float | None = None,
        append: bool | None = None,
        trace_form: Literal["array", "object"] | None = None,
        gpu: bool | None = None,
        gpu_kernels: bool | None = None,
        gpu_memory: bool | None = None,
        gpu_record_limit: int | None = None,
        gpu_teardown: bool | None = None,
    ) -> None:
        options = {
            "trace": None if trace is None else os.fsdecode(trace),
            "report": None if report is None else os.fsdecode(report),
            "dir": None if dir is None else os.fsdecode(dir),
            "dump_on": dump_on,
            "filter": filter,
            "split_by": split_by,
            "metrics": metrics,
            "schedule": schedule,
            "buffer_mb": buffer_mb,
            "on_full": on_full,
            "min_duration": min_duration,
            "overhead": overhead,
            "flush_period": flush_period,
            "append": append,
            "trace_form": trace_form,
            "gpu": gpu,
            "gpu_kernels": gpu_kernels,
            "gpu_memory": gpu_memory,
            "gpu_record_limit": gpu_record_limit,
            "gpu_teardown": gpu_teardown,
        }
        self._options = {key: value for key, value in options.items() if value is not None}
        self._profiler: _native.Profiler | None = None
        self._report: Report | None = None
        #: The file that the trace went to first, with its placeholders filled in.
        self.trace_path: Path | None = None

    def start(self) -> "profile":
        """Starts recording. The end of the process finishes it, if `stop` does not."""
        options = as_text(self._options)
        self._profiler = _native.Profiler(options)
        _workers.hand_down(options)
        path = self._profiler.trace_path
        self.trace_path = None if path is None else Path(path)
        self._pid = os.getpid()
        _running.add(self)
        return self

    def stop(self) -> Report:
        """Finishes the recording. If a file cannot be written, `report` is there all the same."""
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            raise RuntimeError("this profile is not running")
        _running.discard(self)
        if self._pid == os.getpid():
            _workers.hand_down(None)
        try:
            self._report = Report(profiler.finish())
        except OSError:
            self._report = report()
            raise
        return self._report

    def step(self) -> None:
        """Ends one step of the schedule."""
        _native.step()

    @property
    def report(self) -> Report:
        """The statistics so far, or the final ones."""
        if self._profiler is not None:
            return report()
        if self._report is None:
            raise RuntimeError("this profile has not been started")
        return self._report

    def __getstate__(self) -> dict[str, object]:
        # A copy is not running.
        return {**vars(self), "_profiler": None}

    def __enter__(self) -> "profile":
        return self.start()

    def __exit__(self, *exception: object) -> None:
        if self._profiler is not None:
            self.stop()


def stop() -> Report:
    """Finishes the running recording, however it was started, and gives its report.

    It is for when the `profile` is out of reach, as after a notebook's cell has run twice.
    """
    for running in _running.copy():
        # A forked child has its parent's too.
        if running._pid == os.getpid():
            return running.stop()
    return Report(_native.stop())


def load(path: File) -> Report:
    """Reads a report, a trace or a live folder, as `opscope report` does.

    A folder gives the sum of its processes, living or dead. Other tools' Chrome traces work too.
    """
    return Report(command_function("load")(os.fsdecode(path)))


def switch_trace(path: File) -> None:
    """Completes the trace file, and goes on in a new one."""
    _native.switch_trace(os.fsdecode(path))


def begin_trace(path: File) -> None:
    """Begins a trace in a recording that keeps only statistics."""
    _native.begin_trace(os.fsdecode(path))


def report() -> Report:
    """The running recording's statistics so far."""
    return Report(_native.report(False))


def take_report() -> Report:
    """As `report`, and resets the statistics: every call is in exactly one of the reports."""
    return Report(_native.report(True))
