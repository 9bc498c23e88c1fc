"""The names of PyTorch's modules, kept beside them so that nothing is put on a model."""

import functools
import weakref
from typing import Any, NamedTuple

from . import _native
from ._scopes import find_site


class Layer(NamedTuple):
    name: str
    forward: _native.Site
    backward: _native.Site
    #: Takes the layer out of its table when its module dies, before the id can be used again.
    watch: "weakref.ref[Any]"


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
    return children["_orig_mod"] if "_orig_mod" in children else None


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
        layers[id(module)] = Layer(name, site(name), site(f"{name} (backward)"), watch)


def taken(names: list[tuple[str, Any]], tables: list[Layers]) -> list[str]:
    """Those of the names that other modules have."""
    own = {id(module) for _, module in names}
    others = {it.name for layers in tables for key, it in layers.copy().items() if key not in own}
    return [name for name, _ in names if name in others]


def discover(model: Any) -> Layer | None:
    """Names a model that is called outside all others, and its modules."""
    import torch

    # These only pass the call on, and would put `module.` before every name.
    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return None
    names = names_in(model, None)
    if names[1:] and taken(names[1:], [*annotated, _found]):
        number, stem = 1, names[0][0]
        while taken(names := names_in(model, stem + f" {number}" * (number > 1)), [_found]):
            number += 1
    add(_found, names)
    return find(names[0][1])
