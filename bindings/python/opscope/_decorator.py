"""`profile_op`, for functions, generators, coroutines and classes."""

import functools
import inspect
import types
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, TypeVar, overload

from . import _native
from ._compiler import is_compiling
from ._scopes import find_site
from ._stand_in import StandIn, stand_in
from ._stretches import continued, function_like
from ._suspension import suspending_code, suspends
from ._warning import warn

F = TypeVar("F", bound=Callable[..., Any])
Work = float | Callable[..., float]
Details = tuple[dict[str, object] | None, float, float]
Describe = Callable[[tuple[Any, ...], dict[str, Any]], Details]

_NO_DETAILS: Details = (None, 0, 0)
_WORKS_LATER = (
    Awaitable,
    Iterator,
    AsyncIterator,
    AbstractContextManager,
    AbstractAsyncContextManager,
)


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
    of the call's arguments that run only while recording. One that fails counts 0, and warns once.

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

    flops = flops if callable(flops) else _native.work("flops", flops)
    bytes = bytes if callable(bytes) else _native.work("bytes", bytes)
    warned: set[str] = set()

    def amount(key: str, work: Work, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
        try:
            return _native.work(key, work(*args, **kwargs)) if callable(work) else work
        except Exception as error:
            if key not in warned:
                warned.add(key)
                warn(f"opscope: `{key}` of {name_of(function)} failed, and counts 0: {error!r}")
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


def _timed(function: Any, site: _native.Site, describe: Describe | None) -> Callable[..., Any]:
    """A function of the same kind, so that `inspect` and frameworks treat it alike."""
    enter = site.enter
    has_warned = False

    def plain(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        held = site.enter_with(*describe(args, kwargs)) if describe else enter()
        try:
            return function(*args, **kwargs)
        finally:
            held.end()

    def start(*args: Any, **kwargs: Any) -> tuple[_native.Call, Any]:
        call = site.call(*(describe(args, kwargs) if describe else _NO_DETAILS))
        try:
            return call, function(*args, **kwargs)
        except BaseException:
            call.end()
            raise

    def by_result(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_warned
        if is_compiling():
            return function(*args, **kwargs)
        call = site.call(*(describe(args, kwargs) if describe else _NO_DETAILS))
        outer = None
        try:
            try:
                call.resume()
                result = function(*args, **kwargs)
            finally:
                call.suspend()
            outer = continued(call, result)
        finally:
            if outer is None:
                call.end()
        if outer is not None:
            return outer
        if not has_warned and _native.is_recording() and isinstance(result, _WORKS_LATER):
            has_warned = True
            warn(
                f"opscope: profile_op times only the call of {name_of(function)}, and not the work "
                f"of the {type(result).__name__} that it gives: use `with opscope.scope` inside it"
            )
        return result

    if code := suspending_code(function):
        return function_like(code, start, function)
    # Another decorator may pass on what a generator or a coroutine function makes, or run it.
    return by_result if _wraps_suspension(function) else plain


def _wraps_suspension(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return suspends(inspect.unwrap(function, stop=suspends))
