"""Sets up the native hooks, which use PyTorch's private ABI, after checking it on known calls."""

import atexit
import re
from typing import Any, NamedTuple

from . import _native
from ._warning import warn

OLDEST = (2, 7)
_BACKWARD = "the backward pass is not divided by module"
_INPUTS = "operators have no shapes or FLOPs"
_MEMORY = "tensors' memory is not recorded"
_GPU_MEMORY = "tensors on a GPU are not recorded"

#: None before `set_up`, and where the hooks cannot be had.
hooks: "_native.TorchHooks | None" = None
#: What the hooks lack of all that is wanted of them now.
shortfall: str | None = None
#: Whether any annotation has the hooks on.
is_observing = False
_failure: str | None = None


def is_supported(torch: Any) -> bool:
    version = re.match(r"(\d+)\.(\d+)", getattr(torch, "__version__", ""))
    return version is not None and (int(version[1]), int(version[2])) >= OLDEST


class _Known(NamedTuple):
    """`layout.rs` says what these are."""

    tensor: int
    dispatch_keys: int
    node: int
    custom_tensor: int


def _checked_hooks(torch: Any) -> "_native.TorchHooks":
    class Custom(torch.Tensor):  # type: ignore[misc]
        @classmethod
        def __torch_dispatch__(cls, *_args: object, **_kwargs: object) -> Any:
            return NotImplemented

    custom = torch.Tensor._make_wrapper_subclass(
        Custom, (1,), dispatch_sizes_strides_policy="sizes"
    )
    ones = torch.ones(2, 3, dtype=torch.float32, device="cpu")
    leaf = ones.clone().requires_grad_()
    # This gives the node a number that no other field is likely to hold.
    for _ in range(38):
        tensor = leaf.neg()
    keys = torch._C._dispatch_keys(tensor).raw_repr()

    def call() -> None:
        torch.sum(tensor, [1, 0], True)
        # `backward` would start autograd's threads, after which a forked child cannot use it.
        tensor.grad_fn(ones)

    known = _Known(tensor._cdata, keys, tensor.grad_fn._sequence_nr(), custom._cdata)
    return _native.TorchHooks(torch._C.__file__, known, call)


def set_up(torch: Any) -> None:
    """Only the first call does anything."""
    global hooks, _failure
    if hooks is not None or _failure is not None:
        return
    if not hasattr(_native, "TorchHooks"):
        _failure = "they need Linux on x86-64 or 64-bit Arm"
        return
    try:
        # The program's modes must neither see the known calls nor change them.
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            hooks = _checked_hooks(torch)
    except Exception as error:
        _failure = str(error)
    else:
        # Python frees all tensors as it ends, which would hide a leak from the last report.
        atexit.register(hooks.freeze_tensors)


def switch(torch: Any, *, is_on: bool, operators: bool, memory: bool) -> None:
    global is_observing, shortfall
    is_observing = is_on
    set_up(torch)
    if hooks is None:
        missing = {_BACKWARD: is_on, "operators are not recorded": operators, _MEMORY: memory}
    else:
        hooks.observe(is_on, operators)
        tracks_cpu, tracks_cuda = hooks.track_tensors(memory)
        missing = {
            _BACKWARD: is_on and not hooks.reads_nodes,
            _INPUTS: operators and not hooks.reads_inputs,
            _MEMORY: not tracks_cpu,
            _GPU_MEMORY: not tracks_cuda,
        }
    effects = ", and ".join(effect for effect, is_missing in missing.items() if is_missing)
    cause = _failure or "its layout is not one that opscope knows"
    earlier = shortfall
    shortfall = f"the hooks do not fit PyTorch {torch.__version__} ({cause}), so {effects}"
    if not effects:
        shortfall = None
    elif shortfall != earlier:
        warn(f"opscope: {shortfall}")
