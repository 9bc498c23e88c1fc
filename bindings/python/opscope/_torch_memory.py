"""Gives their names to the tensors that outlast a step, which may be older than the recording."""

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

from . import _native, _torch_hooks

WEIGHTS = "weights"
GRADIENTS = "gradients"
OPTIMIZER_STATE = "optimizer state"
ACTIVATIONS = "activations"


def name_weights(model: Any, prefix: str) -> None:
    # A model may override these methods with anything.
    with contextlib.suppress(Exception):
        parameters = list(model.named_parameters(prefix=prefix))
        _name_all(WEIGHTS, [*parameters, *model.named_buffers(prefix=prefix)])
        _name_all(GRADIENTS, [(name, it.grad) for name, it in parameters if it.is_leaf])


def name_state(optimizer: Any) -> None:
    # An optimizer may keep anything as its state.
    with contextlib.suppress(Exception):
        states = [it.items() for it in optimizer.state.values() if isinstance(it, dict)]
        _name_all(OPTIMIZER_STATE, [(str(key), it) for state in states for key, it in state])


def _name_all(tag: str, tensors: Iterable[tuple[str, Any]]) -> None:
    hooks, seen = _torch_hooks.hooks, set()
    held = _native.begin_tag(tag, False)
    try:
        for name, tensor in tensors:
            address, storage = _block_of(tensor)
            if hooks is None or not address or address in seen:
                continue
            seen.add(address)
            device = "host" if storage.device.type == "cpu" else str(storage.device)
            is_new = hooks.add_block(device, address, storage.nbytes())
            _native.name_block(device, address, name)
            # The allocator never frees a mapped file, shared memory or NumPy's array.
            if is_new and device == "host" and (not storage.resizable() or storage.is_shared()):
                weakref.finalize(storage, hooks.free_host_block, address).atexit = False
    finally:
        held.end()


def _block_of(tensor: Any) -> tuple[int, Any]:
    """The address is 0 unless this is a plain tensor with memory of its own, on the CPU or CUDA."""
    import torch

    # A `DTensor` has its rank's shard there.
    tensor = getattr(tensor, "_local_tensor", tensor)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if not (is_plain and (tensor.is_cpu or tensor.is_cuda)):
        return 0, None
    try:
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage
    except RuntimeError:
        # It is sparse, or a transform's wrapper.
        return 0, None
