"""Keeps autograd's work under the caller of `backward`, on whichever thread it is done."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _native, _torch_hooks
from ._compiler import is_compiling
from ._imports import once_imported


def is_in_backward() -> bool:
    import torch

    return bool(torch._C._current_graph_task_id() != -1)


def is_traced() -> bool:
    """The compiler and export trace a backward pass too, on tensors that hold no data."""
    return sys.modules["torch"]._guards.TracingContext.try_get() is not None


def _is_on_device(roots: Any) -> bool:
    return not all(getattr(root, "is_cpu", True) for root in roots)


def run_backward(engine: Callable[..., Any], roots: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Work on any thread stands under the caller's scope, until the engine's last callback."""
    hooks = _torch_hooks.hooks
    held: list[Any] = []
    handles = []
    try:
        if hooks is not None:
            held += [hooks.begin_backward(is_nested=False)]
            first_hook = functools.partial(_queue_once, [functools.partial(_after_nodes, hooks)])
            for root in roots:
                # Autograd refuses a view that was changed in place, and will say so itself.
                with contextlib.suppress(RuntimeError):
                    if (node := getattr(root, "grad_fn", None)) is not None:
                        handles += [node.register_prehook(first_hook)]
        if _is_on_device(roots):
            # A device's thread runs the nodes, while this one blocks.
            held += [_native.begin_wait()]
        return engine(roots, *args, **kwargs)
    finally:
        while held:
            held.pop().end()
        for handle in handles:
            handle.remove()


def _queue(callback: Callable[[], None]) -> None:
    import torch

    torch.autograd.Variable._execution_engine.queue_callback(callback)


def _queue_once(callbacks: list[Callable[[], None]], _gradients: object) -> None:
    """It runs before the first node, so its callback comes before those of DDP and FSDP."""
    if not is_compiling() and callbacks:
        _queue(callbacks.pop())


def _after_nodes(hooks: "_native.TorchHooks") -> None:
    import torch

    hooks.close_modules()
    # The other callbacks then wait for the gradients from the other ranks.
    has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
    held = [_native.begin_wait()] if has_ranks else []

    def after_callbacks() -> None:
        while held:
            held.pop().end()
        hooks.leave_backward()

    _queue(after_callbacks)


def _follow_device_threads(torch: Any) -> None:
    """A GPU's backward pass needs an owner even where no model is annotated."""
    with contextlib.suppress(AttributeError):
        if _torch_hooks.is_supported(torch) and torch.cuda._is_compiled():
            autograd = torch.autograd
            autograd._engine_run_backward = _following(torch, autograd._engine_run_backward)


def _following(torch: Any, engine: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(engine)
    def backward(*args: Any, **kwargs: Any) -> Any:
        # An annotation has a wrapper of its own round this one.
        if is_compiling() or _torch_hooks.is_observing or not (args and _native.is_recording()):
            return engine(*args, **kwargs)
        if not _is_on_device(args[0]) or is_in_backward() or is_traced():
            return engine(*args, **kwargs)
        _torch_hooks.set_up(torch)
        if _torch_hooks.hooks is None:
            return engine(*args, **kwargs)
        held = _torch_hooks.hooks.follow_device_threads()
        try:
            return run_backward(engine, *args, **kwargs)
        finally:
            held.end()

    return backward


once_imported("torch", _follow_device_threads)
