"""Wraps a few of PyTorch's functions, for as long as any model is annotated.

Modules' own hooks would not do. They are saved with the model, make `torch.compile` warn, and
switch off the fused path of `nn.TransformerEncoderLayer`, which changes its results.
"""

import contextlib
import contextvars
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import _layers, _native, _torch_hooks, _torch_memory
from ._backward import is_in_backward, is_traced, run_backward
from ._compiler import is_compiling
from ._imports import once_imported
from ._layers import site

Function = Callable[..., Any]


class Settings(NamedTuple):
    operators: bool
    memory: bool
    #: Whether models that nobody has annotated are named too.
    discovers: bool


class _Caller(NamedTuple):
    """The innermost module that is being timed."""

    module: int
    #: Whether it is timed by the wrapper that `torch.compile` has put round it.
    is_in_wrapper: bool
    is_recomputing: bool


class _ThisThread(threading.local):
    #: Whether it is inside the compiler, which runs modules on tensors that hold no data.
    is_in_compiler = False

    def __init__(self) -> None:
        #: The labels of the optimizers whose steps are being timed.
        self.labels: list[str] = []


#: None while nothing is annotated.
_settings: Settings | None = None
#: By the class or module and the attribute: PyTorch's function, and our wrapper of it.
_wrapped: dict[tuple[object, str], tuple[Function, Function]] = {}
_this_thread = _ThisThread()
#: A context variable is a greenlet's own, and not only a thread's.
_caller = contextvars.ContextVar[_Caller | None]("opscope module", default=None)
#: The last recording that a model was called in, and the models and optimizers that it has seen.
_recording: int | None = None
_seen: set[int] = set()
_STEP = "Optimizer.step#"


def switch(torch: Any, settings: Settings | None) -> None:
    global _settings
    if settings is None:
        _unwrap_all()
    else:
        labels = torch.autograd.profiler.record_function
        wrappers = [
            (torch.nn.Module, "__call__", _timing_modules),
            (torch.autograd, "_engine_run_backward", _timing_backward),
            (labels, "__enter__", _beginning_label),
            (labels, "__exit__", _ending_label),
            (torch.utils.data.DataLoader, "__iter__", _timing_start_of_epoch),
        ]
        if not all(hasattr(owner, attribute) for owner, attribute, _ in wrappers):
            raise RuntimeError(f"opscope cannot annotate the models of PyTorch {torch.__version__}")
        for wrapper in wrappers:
            _wrap(*wrapper)
    was_off, _settings = _settings is None, settings
    if was_off and settings is not None:
        once_imported("torch._dynamo.callback", _wrap_compiler)
    operators, memory, _ = settings or (False, False, False)
    _torch_hooks.switch(torch, is_on=settings is not None, operators=operators, memory=memory)


def _wrap(owner: object, attribute: str, wrap: Callable[[Function], Function]) -> None:
    if (owner, attribute) not in _wrapped:
        original = getattr(owner, attribute)
        _wrapped[owner, attribute] = original, functools.wraps(original)(wrap(original))
        setattr(owner, attribute, _wrapped[owner, attribute][1])


def _wrap_compiler(callbacks: Any) -> None:
    handler = getattr(callbacks, "CompilationCallbackHandler", None)
    if _settings is not None and hasattr(handler, "install_callbacks"):
        _wrap(handler, "install_callbacks", _timing_compiler)


def _unwrap_all() -> None:
    for (owner, attribute), (original, wrapper) in _wrapped.copy().items():
        # If another tool has wrapped ours since, ours stays, and only passes its calls on.
        if getattr(owner, attribute) is wrapper:
            setattr(owner, attribute, original)
            del _wrapped[owner, attribute]


def _is_timing() -> bool:
    return _settings is not None and _native.is_recording() and not _this_thread.is_in_compiler


def _tracks_memory() -> bool:
    return _settings is not None and _settings.memory


def _is_new(holder: object) -> bool:
    """Whether the running recording sees this model or optimizer for the first time."""
    global _recording
    if _recording != (number := _native.recording_number()):
        _recording = number
        _seen.clear()
        if _torch_hooks.shortfall:
            _native.add_warning(_torch_hooks.shortfall)
    is_new = id(holder) not in _seen
    _seen.add(id(holder))
    return is_new


def _begin_outermost(model: object, layer: _layers.Layer, is_recomputing: bool) -> list[Any]:
    if not is_recomputing and _is_new(model) and _tracks_memory():
        _torch_memory.name_weights(model, "" if layer.is_model else layer.name)
    held: list[Any] = []
    if is_recomputing and _torch_hooks.hooks is not None:
        held += [_torch_hooks.hooks.begin_recomputing(layer.caller)]
    if _tracks_memory():
        is_in_other_phase = is_recomputing or bool(_this_thread.labels)
        held += [_native.begin_tag(_torch_memory.ACTIVATIONS, is_in_other_phase)]
    return held


def _timing_modules(call: Function) -> Function:
    def call_module(module: object, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _is_timing():
            return call(module, *args, **kwargs)
        # The wrapper of a compiled module is timed in its place, as the module may never be called.
        inner = _layers.compiled_in(module)
        timed = module if inner is None else inner
        caller = _caller.get()
        layer = _layers.find(timed)
        if layer is None and caller is None and _settings is not None and _settings.discovers:
            layer = _layers.discover(timed, sys._getframe().f_back)
        # The module inside a wrapper is being timed already.
        if layer is None or (caller and caller.is_in_wrapper and caller.module == id(module)):
            return call(module, *args, **kwargs)
        held = []
        try:
            is_recomputing = caller.is_recomputing if caller else is_in_backward()
            if caller is None:
                held += _begin_outermost(timed, layer, is_recomputing)
            _caller.set(_Caller(id(timed), inner is not None, is_recomputing))
            if is_recomputing:
                held += [site(f"{layer.name} (recompute)").enter()]
            else:
                layer.caller = caller.module if caller else None
                held += [layer.forward.enter()]
            if _torch_hooks.hooks is not None:
                held += [_torch_hooks.hooks.enter_module(id(timed), layer.backward)]
            return call(module, *args, **kwargs)
        finally:
            _caller.set(caller)
            while held:
                held.pop().end()

    return call_module


def _timing_backward(engine: Function) -> Function:
    def backward(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not (args and _is_timing()) or is_traced():
            return engine(*args, **kwargs)
        held: list[Any] = []
        caller = _caller.get()
        try:
            # A module that a checkpoint calls again is the outermost, even inside another's call.
            _caller.set(None)
            if is_in_backward():
                if _torch_hooks.hooks is not None:
                    held += [_torch_hooks.hooks.begin_backward(is_nested=True)]
                return engine(*args, **kwargs)
            held += [site("backward").enter()]
            if _tracks_memory():
                is_in_other_phase = bool(caller or _this_thread.labels)
                held += [_native.begin_tag(_torch_memory.GRADIENTS, is_in_other_phase)]
            return run_backward(engine, *args, **kwargs)
        finally:
            _caller.set(caller)
            while held:
                held.pop().end()

    return backward


def _timing_compiler(install_callbacks: Function) -> Function:
    """Dynamo puts this block round each compilation."""

    @contextlib.contextmanager
    def compiling(*args: Any, **kwargs: Any) -> Iterator[None]:
        held: list[Any] = []
        was_in_compiler = _this_thread.is_in_compiler
        try:
            if _is_timing():
                held += [site("torch.compile").enter()]
                held += [_torch_hooks.hooks.mute()] if _torch_hooks.hooks is not None else []
            _this_thread.is_in_compiler = True
            with install_callbacks(*args, **kwargs):
                yield
        finally:
            _this_thread.is_in_compiler = was_in_compiler
            while held:
                held.pop().end()

    return compiling


def _timing_start_of_epoch(start: Function) -> Function:
    """Starting an epoch may run the sampler, start the workers and send them their first work."""

    def start_epoch(loader: object) -> Any:
        if is_compiling() or _settings is None:
            return start(loader)
        held = site("DataLoader.start").enter()
        try:
            return start(loader)
        finally:
            held.end()

    return start_epoch


@functools.lru_cache(maxsize=256)
def _site_of_label(name: str) -> _native.Site | None:
    """PyTorch marks these calls for its profiler. Unlike its hooks, the marks end on an error."""
    if name.startswith("enumerate(DataLoader)#"):
        return site("DataLoader.next")
    found = re.fullmatch(r"Optimizer\.(?:step|zero_grad)#(.+)", name)
    return site(f"optimizer.{found[1]}") if found else None


def _beginning_label(enter: Function) -> Function:
    def begin_label(label: Any) -> Any:
        result = enter(label)
        if is_compiling() or _settings is None or not (row := _site_of_label(label.name)):
            return result
        name, labels = label.name, _this_thread.labels
        # A subclass's `step` and its parent's have the same label.
        if name.startswith("Optimizer.") and name in labels:
            return result
        held = label._opscope_held = [row.enter()]
        if name.startswith(_STEP):
            if not labels and _is_timing() and _tracks_memory():
                optimizer = sys._getframe(1).f_locals.get("self")
                if _is_new(optimizer):
                    _torch_memory.name_state(optimizer)
                held += [_native.begin_tag(_torch_memory.OPTIMIZER_STATE, False)]
            labels.append(name)
        return result

    return begin_label


def _ending_label(leave: Function) -> Function:
    def end_label(label: Any, *exception: object) -> Any:
        if not is_compiling() and (held := vars(label).pop("_opscope_held", None)):
            while held:
                # Dropping it ends it, and on another thread does nothing.
                held.pop()
            if label.name in (labels := _this_thread.labels):
                labels.remove(label.name)
                if not labels:
                    _native.step_by_default()
        return leave(label, *exception)

    return end_label
