"""An operator profiler for ML and compute engines, cheap enough to leave on.

    with opscope.profile("trace.json") as p:
        with opscope.scope("step"):
            train()
    print(p.report)

`opscope.torch.annotate(model)` gives a PyTorch model's layers their scopes.
`opscope.profiler` has the interface of `mxnet.profiler`.
"""

# The first two are imported for what that installs.
# `torch` is not in `__all__`, where it would hide PyTorch.
from . import _callbacks, _exit, memory, profiler  # noqa: F401
from . import torch as torch
from ._compiler import hide_from_compiler as _hide_from_compiler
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
    scope,
    step,
)
from ._recording import begin_trace, load, profile, report, stop, switch_trace, take_report
from ._report import Report
from ._scopes import amend, bind, waiting
from ._tickets import Ticket

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Measurement",
    "Report",
    "Task",
    "Ticket",
    "__version__",
    "amend",
    "begin_trace",
    "bind",
    "compare",
    "dump",
    "end_trace",
    "is_recording",
    "load",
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
    "stop",
    "switch_trace",
    "take_report",
    "waiting",
]

_hide_from_compiler([scope, waiting, memory.tag, profiler.scope])
