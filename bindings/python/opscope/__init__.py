"""An operator profiler for ML and compute engines, cheap enough to leave on.

    with opscope.profile("trace.json") as p:
        with opscope.scope("step"):
            train()
    print(p.report)

`opscope.profiler` has the interface of `mxnet.profiler`.
"""

from . import _callbacks, memory, profiler  # noqa: F401 (the import installs the callbacks)
from ._decorator import profile_op
from ._measure import Measurement, compare, profile_function
from ._native import (
    Counter,
    Domain,
    Event,
    Frame,
    Marker,
    Task,
    __version__,
    dump,
    end_trace,
    is_recording,
    metric_names,
    pause,
    resume,
    step,
)
from ._recording import begin_trace, profile, report, switch_trace, take_report
from ._report import Report
from ._scopes import bind, scope, waiting

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Measurement",
    "Report",
    "Task",
    "__version__",
    "begin_trace",
    "bind",
    "compare",
    "dump",
    "end_trace",
    "is_recording",
    "memory",
    "metric_names",
    "pause",
    "profile",
    "profile_function",
    "profile_op",
    "profiler",
    "report",
    "resume",
    "scope",
    "step",
    "switch_trace",
    "take_report",
    "waiting",
]
