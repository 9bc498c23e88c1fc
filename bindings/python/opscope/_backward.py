"""Runs autograd's engine under the scope `backward`. The native hooks give its nodes to modules."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from . import _native, _torch_hooks
from ._compiler import is_compiling


def is_in_backward() -> bool:
    import torch

    return bool(torch._C._current_graph_task_id() != -1)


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
        if not all(getattr(root, "is_cpu", True) for root in roots):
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
