"""`profile_op`, for functions, generators, coroutines and classes."""

import functools
import inspect
import sys
import types
import warnings
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from . import _native
from ._scopes import find_site
from ._stand_in import StandIn, stand_in

F = TypeVar("F", bound=Callable[..., Any])
Work = float | Callable[..., float]
Details = tuple[dict[str, object] | None, float, float]
Describe = Callable[[tuple[Any, ...], dict[str, Any]], Details]

_NO_DETAILS: Details = (None, 0, 0)


class _Timing(NamedTuple):
    #: The name, the domain, and whether it is a custom operator.
    site: tuple[str, str, bool]
    #: The arguments to show, the flops and the bytes.
    details: tuple[Sequence[str], Work, Work]


# An attribute would not do: `functools.wraps` copies it to the wrappers of others.
_timings: "weakref.WeakKeyDictionary[Any, _Timing]" = weakref.WeakKeyDictionary()


@overload
def profile_op(target: F, /) -> F: ...
@overload
def profile_op(
    target: str | None = None,
    /,
    *,
    name: str | None = None,
    domain: str | _native.Domain = "",
    custom: bool = False,
    args: Sequence[str] = (),
    flops: Work = 0,
    bytes: Work = 0,
) -> Callable[[F], F]: ...
def profile_op(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    domain: str | _native.Domain = "",
    custom: bool = False,
    args: Sequence[str] = (),
    flops: Work = 0,
    bytes: Work = 0,
) -> Any:
    """Times every call of a function, as `Class.method` or under `name`.

        @opscope.profile_op(name="gemm", args=["n"], flops=lambda n: 2 * n**3)
        def matmul(n): ...

    `args` names the parameters to show in the trace. `flops` and `bytes` are numbers, or functions
    of the call's arguments that run only while recording. One that raises counts 0, and warns once.

    A generator or a coroutine is timed while it runs, and not while it is suspended.

    On a class it times `__call__` and each public method that is not timed already. With
    `custom=True` it makes a custom operator T: of a function, or of a class's `forward`, whose
    `backward` is `_backward_T`.
    """
    if isinstance(target, str):
        target, name = None, target

    def wrap(function: Any, row: str, replaces: bool = False) -> Any:
        site = row, domain.name if isinstance(domain, _native.Domain) else domain, custom
        return _wrap(_Timing(site, (args, flops, bytes)), function, replaces)

    def decorate(target: Any) -> Any:
        row = name_of(target) if name is None else name
        if not inspect.isclass(target):
            return wrap(target, row)
        for method, method_row in _methods(target, row, custom).items():
            if custom or not _is_timed_in(target, method):
                function = inspect.getattr_static(target, method)
                setattr(target, method, wrap(function, method_row, replaces=custom))
        return target

    return decorate if target is None else decorate(target)


def name_of(target: Any) -> str:
    """As "Class.method", without the functions that it is defined in."""
    while isinstance(target, functools.partial | StandIn):
        target = target.__wrapped__ if isinstance(target, StandIn) else target.func
    name: str = getattr(target, "__qualname__", type(target).__qualname__)
    return name.rpartition("<locals>.")[2]


def _wrap(timing: _Timing, function: Any, replaces: bool = False) -> Any:
    """Takes the place of a timing of the same site, or of any if it `replaces`."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_wrap(timing, function.__func__, replaces))
    while (inner := _timing_of(function)) and (replaces or inner.site == timing.site):
        (args, flops, bytes), kept = timing.details, inner.details
        timing = _Timing(timing.site, (args or kept[0], flops or kept[1], bytes or kept[2]))
        function = function.__wrapped__
    if not callable(function):
        raise TypeError(f"profile_op takes a function or a class, not {function!r}")
    describe = _describer(function, *timing.details)
    timed = _timed(function, find_site(*timing.site), describe)
    if isinstance(function, types.FunctionType):
        wrapper = functools.update_wrapper(timed, function)
    else:
        wrapper = stand_in(function, timed, functools.partial(_wrap, timing))
    _timings[wrapper] = timing
    return wrapper


def _timing_of(function: Any) -> _Timing | None:
    return _timings.get(function) if isinstance(function, types.FunctionType | StandIn) else None


def _is_timed_in(cls: type, method: str) -> bool:
    """Whether the method has a `profile_op` of its own, also under other decorators."""
    function = vars(cls)[method]
    inner = inspect.unwrap(function, stop=lambda it: _timing_of(it) is not None)
    if _timing_of(inner) is None:
        return False
    # `functools.wraps` may only have borrowed another function's docstring.
    is_own = getattr(inner, "__qualname__", None) == f"{cls.__qualname__}.{method}"
    return is_own or inner is getattr(function, "__func__", function)


def _methods(cls: type, name: str, custom: bool) -> dict[str, str]:
    """The methods to time, with their rows."""
    if custom:
        if not hasattr(cls, "forward"):
            raise TypeError(f"the custom operator {name} has no method `forward`")
        rows = {"forward": name, "backward": f"_backward_{name}"}
        return {method: row for method, row in rows.items() if hasattr(cls, method)}
    return {
        method: f"{name}.{method}"
        for method, value in vars(cls).items()
        if isinstance(value, types.FunctionType | staticmethod | classmethod)
        and (method == "__call__" or not method.startswith("_"))
    }


def _describer(function: Any, names: Sequence[str], flops: Work, bytes: Work) -> Describe | None:
    if not (names or flops or bytes):
        return None
    names = [names] if isinstance(names, str) else names
    signature = inspect.signature(function) if names else inspect.Signature()
    for name in names:
        if name not in signature.parameters:
            raise ValueError(f"{name_of(function)} has no parameter {name!r}")

    warned: set[str] = set()

    def amount(key: str, work: Work, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
        try:
            return float(work(*args, **kwargs) if callable(work) else work)
        except Exception as error:
            if key not in warned:
                warned.add(key)
                _warn(f"opscope: `{key}` of {name_of(function)} failed, and counts 0: {error!r}")
            return 0

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Details:
        if not _native.is_recording():
            return _NO_DETAILS
        shown = None
        if names:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                # The call itself is about to say what is wrong.
                return _NO_DETAILS
            bound.apply_defaults()
            shown = {name: bound.arguments[name] for name in names}
        return shown, amount("flops", flops, args, kwargs), amount("bytes", bytes, args, kwargs)

    return describe


def _warn(message: str) -> None:
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    except RuntimeWarning:
        # Where warnings are errors, recording must still not break the call.
        print(message, file=sys.stderr)


def _timed(function: Any, site: _native.Site, describe: Describe | None) -> Callable[..., Any]:
    """A function of the same kind, so that `inspect` and frameworks treat it alike."""
    enter = site.enter

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Call:
        return site.call(*(describe(args, kwargs) if describe else _NO_DETAILS))

    def plain(*args: Any, **kwargs: Any) -> Any:
        held = site.enter_with(*describe(args, kwargs)) if describe else enter()
        try:
            return function(*args, **kwargs)
        finally:
            held.end()

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = begin(args, kwargs)
        try:
            return (yield from _in_stretches(call, function(*args, **kwargs)))
        finally:
            call.end()

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            return await _in_stretches(call, function(*args, **kwargs))
        finally:
            call.end()

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = begin(args, kwargs)
        try:
            inner = function(*args, **kwargs)
            step = _first_step(inner)
            while True:
                try:
                    item = await _in_stretches(call, step)
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except BaseException as error:
                    step = inner.athrow(error)
        finally:
            call.end()

    if inspect.iscoroutinefunction(function):
        return coroutine
    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return types.coroutine(generator) if flags & inspect.CO_ITERABLE_COROUTINE else generator
    return plain


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hides `inner` from the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


@types.coroutine
def _in_stretches(call: _native.Call, inner: Any) -> Generator[Any, Any, Any]:
    """As `yield from inner`, with each resumption timed."""
    resume, value = inner.send, None
    while True:
        try:
            call.resume()
            # In a list, so that this frame does not keep a large item alive while suspended.
            item = [resume(value)]
        except StopIteration as stop:
            return stop.value
        finally:
            value = None
            call.suspend()
        try:
            resume, value = inner.send, (yield item.pop())
        except BaseException as error:
            resume, value = inner.throw, error
