"""Names that are looked up once, marked waits, and the path that follows work to another thread."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from . import _native
from ._compiler import is_compiling
from ._native import Block
from ._stretches import function_like
from ._suspension import may_suspend, suspending_code

P = ParamSpec("P")
R = TypeVar("R")


@functools.lru_cache(maxsize=4096)
def find_site(name: str, domain: str | _native.Domain, custom: bool) -> _native.Site:
    return _native.Site(name, domain.name if isinstance(domain, _native.Domain) else domain, custom)


def _enter_scope(self: Any) -> None:
    self._entered_by = sys._getframe(1)


# Python 3.14 looks for a Ctrl-C after a native `__enter__`, before the block can call `__exit__`.
# It does not look after one that is written in Python, nor after an assignment.
if sys.version_info >= (3, 14):
    _native.scope.__enter__ = _enter_scope


def refuse_suspension(what: str) -> None:
    """For an `__enter__` whose effect belongs to the thread, and cannot follow a task."""
    if may_suspend(sys._getframe(2)):
        raise RuntimeError(
            f"{what} cannot be held across an `await` or a `yield`, where it would cover other "
            "tasks' work: put it around the code between them"
        )


class waiting(Block):
    """Marks a wait, which keeps it out of the caller's self time and out of T::pure_python."""

    __slots__ = ()

    def __enter__(self) -> None:
        refuse_suspension("`waiting`")
        self._held = _native.begin_wait()


def amend(
    name: str, *, args: dict[str, object] | None = None, flops: float = 0, bytes: float = 0
) -> None:
    """Gives arguments or work to the innermost scope of this name that the running code is in.

        opscope.amend("generate", args={"tokens": len(answer)}, flops=per_token * len(answer))

    Work adds to what the call has declared, and an argument replaces one with the same key.
    """
    if not is_compiling():
        _native.amend(name, args, flops, bytes)


def _unbound(function: R) -> R:
    return function


class _Bound(Generic[P, R]):
    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._ticket = _native.Ticket()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if is_compiling():
            return self._function(*args, **kwargs)
        held = self._ticket.enter()
        try:
            return self._function(*args, **kwargs)
        finally:
            held.end()

    def __reduce__(self) -> tuple[Any, ...]:
        # A path means nothing in another process.
        return _unbound, (self._function,)


class _BoundCall:
    """Stands for the call of a generator or a coroutine, each of whose stretches has a ticket."""

    def __init__(self, ticket: _native.Ticket) -> None:
        self._ticket = ticket
        self._held: _native.GuardSlot | None = None

    def resume(self) -> None:
        self._held = self._ticket.enter()

    def suspend(self) -> None:
        # Dropping it ends it.
        self._held = None

    end = suspend

    def lead(self) -> None:
        """The tasks that it starts inherit no path."""


def bind(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function or a coroutine function run under the current path and memory tag, anywhere.

        pool.submit(opscope.bind(decode), batch)

    It may be called many times. A custom operator stays open for as long as the result is kept.
    """
    if is_compiling():
        return function
    if not callable(function):
        raise TypeError(f"bind takes a function, not {type(function).__name__}")
    if code := suspending_code(function):
        ticket = _native.Ticket()

        def start(*args: Any, **kwargs: Any) -> tuple[_BoundCall, Any]:
            return _BoundCall(ticket), function(*args, **kwargs)

        return functools.update_wrapper(function_like(code, start), function, updated=())
    return _Bound(function)
