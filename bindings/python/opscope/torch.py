"""Scopes for a PyTorch model's layers, with one line.

    opscope.torch.annotate(model, operators=True, memory=True)
    with opscope.profile() as p:
        train(model)
    print(p.report)

`opscope run -- python train.py` does the same with no edit.
Importing this module does not import PyTorch.
"""

from typing import TYPE_CHECKING, Any

from . import _layers, _torch_hooks, _torch_wrappers
from ._torch_wrappers import Settings
from ._warning import warn

if TYPE_CHECKING:
    import torch

__all__ = ["Annotation", "annotate"]

#: Those that have not been removed, oldest first.
_annotations: list["Annotation"] = []


class Annotation:
    """What `annotate` did. `remove` undoes it, as does the end of a `with` block."""

    def __init__(self, torch: Any, settings: Settings, names: list[tuple[str, Any]]) -> None:
        if not _torch_hooks.is_supported(torch):
            oldest = ".".join(map(str, _torch_hooks.OLDEST))
            raise RuntimeError(f"opscope needs PyTorch {oldest} or later, not {torch.__version__}")
        self._torch, self._settings = torch, settings
        self._layers: _layers.Layers = {}
        _layers.add(self._layers, names)
        _apply(torch, [*_annotations, self])

    def remove(self) -> None:
        """Takes the scopes off the modules, but for those that another annotation has too."""
        _apply(self._torch, [it for it in _annotations if it is not self])

    def __enter__(self) -> "Annotation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<opscope annotation of {len(self._layers)} modules>"


def _apply(torch: Any, annotations: list[Annotation]) -> None:
    # An annotation ends with its modules.
    live = [it for it in annotations if it._layers or it._settings.discovers]
    wanted = map(any, zip(*(it._settings for it in live), strict=True))
    _torch_wrappers.switch(torch, Settings(*wanted) if live else None)
    _annotations[:] = live
    _layers.annotated[:] = [it._layers for it in live]


def annotate(
    model: "torch.nn.Module",
    *,
    name: str | None = None,
    operators: bool = False,
    memory: bool = False,
) -> Annotation:
    """Gives each module of `model` a scope under its own name, such as `encoder.layers.3.attn`.

    Its backward pass is `encoder.layers.3.attn (backward)`. The model itself has its class's name,
    or `name`, which then also stands before the others. While any model is annotated, `backward()`,
    each optimizer's `step` and `zero_grad`, a `DataLoader`'s start and waits, compilation and
    collectives have rows too. With no `name`, a model whose names another has taken gets its
    class's name before them, with a number if that is taken too.

    operators: rows for all the process's `aten` operators, with their shapes and FLOPs, and for
        autograd's nodes and the labels of `record_function`.
    memory: the holders of all the process's tensors, on the CPU and on CUDA.

    It starts no recording. A copy of the model, and a module that is added later, get no scopes
    until they are annotated. A module has the name from its latest annotation.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"annotate takes a torch.nn.Module, not {type(model).__name__}")
    names = _layers.names_in(model, name) if name else _layers.distinct_names(model)
    if shared := _layers.taken(names, _layers.annotated):
        warn(
            f"opscope: another annotated model has a module {shared[0]!r} too, and the two will "
            "share a row: give each model a name of its own"
        )
    return Annotation(torch, Settings(operators, memory, discovers=False), names)
