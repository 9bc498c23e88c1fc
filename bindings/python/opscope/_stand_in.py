"""The wrapper of a callable that is no plain function, and may have a state of its own."""

import copy
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, SupportsIndex

from ._compiler import hide_wrapper_from_compiler
from ._suspension import is_declared_to_suspend

# Python looks these up on the type, so `__getattr__` is not asked.
_SPECIAL = (
    *("__len__", "__getitem__", "__setitem__", "__delitem__", "__contains__", "__bool__"),
    *("__iter__", "__reversed__", "__next__", "__aiter__", "__anext__", "__str__"),
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
)
# These methods of PyTorch's modules give the module back, as in `model = model.to(device)`.
_CHAINED = {
    *("to", "to_empty", "cpu", "cuda", "xpu", "type", "float", "double", "half", "bfloat16"),
    *("train", "eval", "apply", "requires_grad_", "share_memory"),
}


class StandIn:
    """Its own attributes all begin with two underscores, and the rest are the callable's."""

    __wrapped__: Any
    __rewrap__: Callable[[Any], Any]

    @property
    def __class__(self) -> type[Any]:
        """Lets it pass `isinstance`, and so stand in an `nn.Sequential`, for one."""
        kind: type[Any] = vars(self).get("__wrapped__", vars).__class__
        # Whoever finds a method or a partial takes it apart, and would call its inside untimed.
        is_standard = kind.__module__ == "builtins" or issubclass(kind, functools.partial)
        return type(self) if is_standard else kind

    @__class__.setter
    def __class__(self, kind: type[Any]) -> None:
        self.__wrapped__.__class__ = kind

    def __getattr__(self, name: str) -> Any:
        wrapped = vars(self).get("__wrapped__")
        if name.startswith("__") and name not in getattr(wrapped, "__dict__", ()):
            raise AttributeError(name)
        value = getattr(wrapped, name)
        if name not in _CHAINED or not isinstance(wrapped, _torch_module_class()):
            return value

        @functools.wraps(value)
        def chained(*args: Any, **kwargs: Any) -> Any:
            result = value(*args, **kwargs)
            return self if result is wrapped else result

        return chained

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        if name.startswith("__"):
            super().__delattr__(name)
        else:
            delattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __copy__(self) -> Any:
        copied = copy.copy(self.__wrapped__)
        return self if copied is self.__wrapped__ else self.__rewrap__(copied)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self.__wrapped__, memo)
        return self if copied is self.__wrapped__ else self.__rewrap__(copied)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A callable that is pickled by its name cannot be, once that leads here.
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        is_named = _attribute(module, name) is self
        if is_named and isinstance(self.__wrapped__.__reduce_ex__(protocol), str):
            return name
        return self.__rewrap__, (self.__wrapped__,)


def _torch_module_class() -> Any:
    """For `isinstance`, without importing PyTorch."""
    return getattr(sys.modules.get("torch.nn"), "Module", ())


def _attribute(start: object, path: str) -> object:
    return functools.reduce(lambda it, name: getattr(it, name, None), path.split("."), start)


class _Call(property):
    """Gives the timed function itself: that saves a frame, and shows whether it is `async`."""

    def __call__(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(instance)(*args, **kwargs)


def _bound(self: Any, instance: object, owner: type | None = None) -> Any:
    return self if instance is None else types.MethodType(self, instance)


def _unbound(self: Any, instance: object, owner: type | None = None) -> Any:
    return self


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda self, /, *args: getattr(self.__wrapped__, name)(*args)


@functools.cache
def _class_with(special: tuple[str, ...], binds: bool, is_partial: bool) -> type[Any]:
    members: dict[str, object] = {name: _forwarding(name) for name in special}
    members["__call__"] = _Call(operator.attrgetter("__timed__"))
    if binds or is_partial:
        members["__get__"] = _bound if binds else _unbound
    cls = type("StandIn", (StandIn, functools.partial) if is_partial else (StandIn,), members)
    hide_wrapper_from_compiler(cls)
    return cls


def _binds(wrapped: object) -> bool:
    """Whether it is given `self` as an attribute of a class."""
    if isinstance(wrapped, StandIn):
        return _binds(wrapped.__wrapped__)
    if isinstance(wrapped, functools.partial):
        return sys.version_info >= (3, 14)
    return hasattr(type(wrapped), "__get__") and not isinstance(wrapped, types.MethodType)


def stand_in(wrapped: Any, timed: Callable[..., Any], rewrap: Callable[[Any], Any]) -> Any:
    """Calls `timed`, and is otherwise as `wrapped`. `rewrap` does the same for a copy of that."""
    special = tuple(name for name in _SPECIAL if getattr(type(wrapped), name, None))
    # A partial is the one object through which `inspect` sees a generator or a coroutine.
    is_partial = is_declared_to_suspend(wrapped)
    cls = _class_with(special, _binds(wrapped), is_partial)
    wrapper = cls(timed) if is_partial else cls()
    vars(wrapper).update(__timed__=timed, __rewrap__=rewrap)
    return functools.update_wrapper(wrapper, wrapped, updated=())
