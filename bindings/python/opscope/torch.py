"""Scopes for a PyTorch model's layers, with one line.

    opscope.torch.annotate(model)
    with opscope.profile() as p:
        train(model)
    print(p.report)

Importing this module does not import PyTorch.
"""

# Nothing is put on the model, so it saves, copies and scripts as before. Hooks would also switch
# off the fused path of `nn.TransformerEncoderLayer`, and so change its results. Instead five of
# PyTorch's functions are wrapped for as long as any model is annotated.

import functools
import re
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._backward import ForwardPass, Visit, run_backward
from ._compiler import is_compiling
from ._scopes import find_site
from ._warning import warn

if TYPE_CHECKING:
    import torch

__all__ = ["Annotation", "annotate"]

_DOMAIN = "torch"
Function = Callable[..., Any]


class _Layer(NamedTuple):
    name: str
    forward: _native.Site
    backward: _native.Site
    #: Takes the layer out of `_layers` when its module dies, before the id can be used again.
    watch: "weakref.ref[Any]"


class _ThisThread(threading.local):
    forward_pass: ForwardPass | None = None


#: By the id of the module.
_layers: dict[int, _Layer] = {}
#: By the class or module and the attribute: PyTorch's function, and our wrapper of it.
_wrapped: dict[tuple[object, str], tuple[Function, Function]] = {}
_this_thread = _ThisThread()


class Annotation:
    """What `annotate` did. `remove` undoes it, as does the end of a `with` block."""

    def __init__(self, layers: dict[int, _Layer]) -> None:
        self._layers = layers

    def remove(self) -> None:
        """Takes the scopes off the modules, but for those that have been annotated again since."""
        for key, layer in self._layers.items():
            if _layers.get(key) is layer:
                _layers.pop(key, None)
        if not _layers:
            _unwrap_torch()

    def __enter__(self) -> "Annotation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<opscope annotation of {len(self._layers)} modules>"


def annotate(model: "torch.nn.Module", *, name: str | None = None) -> Annotation:
    """Gives each module of `model` a scope under its own name, such as `encoder.layers.3.attn`.

    Its backward pass is `encoder.layers.3.attn (backward)`. The model itself has its class's name,
    or `name`, which then also stands before the others. While any model is annotated, `backward()`,
    each optimizer's `step` and `zero_grad`, and a `DataLoader`'s start and waits have rows too.

    It starts no recording. A copy of the model, and a module that is added later, get no scopes
    until they are annotated. Annotating a module again only renames it.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate takes a torch.nn.Module, not {type(model).__name__}")
    modules = (_compiled_in(model) or [model])[0].named_modules(prefix=name or "")
    _, root = next(modules)
    names = [(name or type(root).__name__, root), *modules]
    layers = {id(module): _layer(row, module) for row, module in names}
    others = {layer.name for key, layer in _layers.copy().items() if key not in layers}
    if shared := [row for row, _ in names if row in others]:
        warn(
            f"opscope: another annotated model has a module {shared[0]!r} too, and the two will "
            "share a row: tell them apart with annotate(model, name=...)"
        )
    _wrap_torch()
    _layers.update(layers)
    return Annotation(layers)


def _compiled_in(module: object) -> list[Any]:
    """The module inside, if this is the wrapper that `torch.compile` makes."""
    children = vars(module).get("_modules", ())
    return [children["_orig_mod"]] if "_orig_mod" in children else []


def _layer(name: str, module: object) -> _Layer:
    # A weak reference's callback is given the reference, which here is the default of `pop`.
    watch = weakref.ref(module, functools.partial(_layers.pop, id(module)))
    return _Layer(name, _site(name), _site(f"{name} (backward)"), watch)


def _site(name: str) -> _native.Site:
    return find_site(name, _DOMAIN, False)


def _wrap_torch() -> None:
    import torch

    ranges = torch.autograd.profiler.record_function
    wrappers = [
        (torch.nn.Module, "__call__", _timing_modules),
        (torch.autograd, "_engine_run_backward", _timing_backward),
        (ranges, "__enter__", _beginning_range),
        (ranges, "__exit__", _ending_range),
        (torch.utils.data.DataLoader, "__iter__", _timing_start_of_epoch),
    ]
    if not all(hasattr(owner, attribute) for owner, attribute, _ in wrappers):
        raise RuntimeError(f"opscope cannot annotate the models of PyTorch {torch.__version__}")
    for owner, attribute, wrap in wrappers:
        if (owner, attribute) not in _wrapped:
            original = getattr(owner, attribute)
            _wrapped[owner, attribute] = original, functools.wraps(original)(wrap(original))
            setattr(owner, attribute, _wrapped[owner, attribute][1])


def _unwrap_torch() -> None:
    for (owner, attribute), (original, wrapper) in _wrapped.copy().items():
        # If another tool has wrapped ours since, ours stays, and only passes its calls on.
        if getattr(owner, attribute) is wrapper:
            setattr(owner, attribute, original)
            del _wrapped[owner, attribute]


def _timing_modules(call: Function) -> Function:
    def call_module(module: object, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _native.is_recording():
            return call(module, *args, **kwargs)
        # The wrapper of a compiled module is timed in its place, as the module may never be called.
        inner = next(map(id, _compiled_in(module)), None)
        layer = _layers.get(inner or id(module))
        outer_pass = _this_thread.forward_pass
        outer_place = outer_pass.place if outer_pass else ()
        if layer is None or (outer_place and outer_place[-1].stands_for == id(module)):
            return call(module, *args, **kwargs)
        forward_pass = outer_pass or ForwardPass()
        held = layer.forward.enter()
        try:
            _this_thread.forward_pass = forward_pass
            forward_pass.move_to((*outer_place, Visit(layer.backward, inner)))
            output = call(module, *args, **kwargs)
        finally:
            _this_thread.forward_pass = outer_pass
            held.end()
            forward_pass.move_to(outer_place)
        forward_pass.hook_graph(output)
        return output

    return call_module


def _timing_backward(engine: Function) -> Function:
    import torch

    def backward(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not (args and _layers and _native.is_recording()):
            return engine(*args, **kwargs)
        # The compiler runs a backward pass of its own, on tensors that hold no data.
        if torch._guards.TracingContext.try_get() is not None:
            return engine(*args, **kwargs)
        return run_backward(_site("backward"), engine, *args, **kwargs)

    return backward


def _timing_start_of_epoch(start: Function) -> Function:
    """Starting an epoch may run the sampler, start the workers and send them their first work."""

    def start_epoch(loader: object) -> Any:
        if is_compiling() or not _layers:
            return start(loader)
        held = _site("DataLoader.start").enter()
        try:
            return start(loader)
        finally:
            held.end()

    return start_epoch


@functools.lru_cache(maxsize=256)
def _site_of_range(name: str) -> _native.Site | None:
    """PyTorch marks these calls for its profiler. Unlike its hooks, the marks end on an error."""
    if name.startswith("enumerate(DataLoader)#"):
        return _site("DataLoader.next")
    found = re.fullmatch(r"Optimizer\.(?:step|zero_grad)#(.+)", name)
    return _site(f"optimizer.{found[1]}") if found else None


def _beginning_range(enter: Function) -> Function:
    def begin_range(range_: Any) -> Any:
        result = enter(range_)
        if not is_compiling() and _layers and (site := _site_of_range(range_.name)):
            range_._opscope_held = site.enter()
        return result

    return begin_range


def _ending_range(leave: Function) -> Function:
    def end_range(range_: Any, *exception: object) -> Any:
        if not is_compiling():
            # Dropping it ends the scope.
            vars(range_).pop("_opscope_held", None)
        return leave(range_, *exception)

    return end_range
