"""The names of PyTorch's modules, kept beside them so that nothing is put on a model."""

import contextlib
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import _native
from ._scopes import find_site


@dataclasses.dataclass(slots=True)
class Layer:
    name: str
    #: Whether it is a whole model, whose name does not stand before those of its parameters.
    is_model: bool
    forward: _native.Site
    backward: _native.Site
    #: Takes the layer out of its table when its module dies, before the id can be used again.
    watch: "weakref.ref[Any]"
    #: The id of the module that called it last, outside a backward pass.
    caller: int | None = None


#: By the id of the module.
Layers = dict[int, Layer]

#: Those of each annotation, oldest first.
annotated: list[Layers] = []
#: Those that were named without an annotation.
_found: Layers = {}


def site(name: str) -> _native.Site:
    return find_site(name, "torch", False)


def compiled_in(module: object) -> Any:
    """The module inside, if this is the wrapper that `torch.compile` makes."""
    children = vars(module).get("_modules", ())
    # A scripted module's children have no `get`.
    return children["_orig_mod"] if "_orig_mod" in children else None  # noqa: SIM401


def find(module: object) -> Layer | None:
    key = id(module)
    for layers in reversed(annotated):
        if key in layers:
            return layers[key]
    return _found.get(key)


def names_in(model: Any, name: str | None) -> list[tuple[str, Any]]:
    inner = compiled_in(model)
    modules = (model if inner is None else inner).named_modules(prefix=name or "")
    _, root = next(modules)
    return [(name or type(root).__name__, root), *modules]


def add(layers: Layers, names: list[tuple[str, Any]]) -> None:
    for name, module in names:
        # A weak reference's callback is given the reference, which here is the default of `pop`.
        watch = weakref.ref(module, functools.partial(layers.pop, id(module)))
        layers[id(module)] = Layer(
            name, module is names[0][1], site(name), site(f"{name} (backward)"), watch
        )


def distinct_names(model: Any) -> list[tuple[str, Any]]:
    """The names for a model that is annotated with no `name`. No other annotated module has one."""
    names = names_in(model, None)
    if not taken(names, annotated):
        return names
    prefixed = (names_in(model, prefix) for prefix in _prefixes(names[0][0]))
    return next(it for it in prefixed if not taken(it, annotated))


def _prefixes(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem} {number}" for number in itertools.count(2)))


def taken(names: list[tuple[str, Any]], tables: list[Layers]) -> list[str]:
    """Those of the names that other modules have."""
    others = _names_of_others(names, tables)
    return [name for name, _ in names if name in others]


def _names_of_others(names: list[tuple[str, Any]], tables: list[Layers]) -> set[str]:
    own = {id(module) for _, module in names}
    return {it.name for layers in tables for key, it in layers.copy().items() if key not in own}


def discover(module: Any, caller: FrameType | None) -> Layer | None:
    """Names a module that is called outside all others, with the rest of its model."""
    if _is_parallel_wrapper(module):
        return None
    names = [(type(module).__name__, module)]
    # A model may override `named_modules` with anything.
    with contextlib.suppress(Exception):
        names = _free_names(_model_of(module, caller))
    add(_found, names)
    return find(module)


def _is_parallel_wrapper(module: object) -> bool:
    """These only pass the call on, and would put `module.` before every name."""
    import torch

    return isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel)


def _model_of(module: Any, caller: FrameType | None) -> Any:
    """A method such as `training_step` calls a model's parts without a call of the model."""
    import torch

    while caller is not None and caller.f_code.co_argcount:
        owner: Any = caller.f_locals.get(caller.f_code.co_varnames[0])
        is_model = isinstance(owner, torch.nn.Module) and not _is_parallel_wrapper(owner)
        if not is_model or all(it is not module for it in owner.modules()):
            break
        module, caller = owner, caller.f_back
    return module


def _free_names(model: Any) -> list[tuple[str, Any]]:
    names = names_in(model, None)
    others = _names_of_others(names, [*annotated, _found]) if names[1:] else set()
    if others.isdisjoint(name for name, _ in names[1:]):
        return names
    return names_in(model, next(it for it in _prefixes(names[0][0]) if it not in others))
