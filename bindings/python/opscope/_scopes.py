"""Blocks that are timed, and the path that follows work to another thread."""

import functools
import inspect
import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

from . import _native
from ._suspension import may_suspend

P = ParamSpec("P")
R = TypeVar("R")


@functools.lru_cache(maxsize=4096)
def find_site(name: str, domain: str | _native.Domain, custom: bool) -> _native.Site:
    return _native.Site(name, domain.name if isinstance(domain, _native.Domain) else domain, custom)


class Block:
    """A context manager that may be re-entered, and shared between threads."""

    __slots__ = ("_open",)

    def __init__(self) -> None:
        # Each guard's number under its thread, innermost last.
        self._open: dict[int, list[int]] = {}

    def _hold(self, guard: int) -> None:
        self._open.setdefault(get_ident(), []).append(guard)

    def __exit__(self, *exception: object) -> None:
        thread = get_ident()
        guards = self._open.get(thread)
        if guards is None:
            raise RuntimeError(
                "this block is not open on this thread: it has ended already, or it began on "
                "another thread, where it stays open. Use a Task for work that ends elsewhere"
            )
        _native.end(guards.pop())
        if not guards:
            del self._open[thread]


def refuse_suspension(what: str) -> None:
    """For an `__enter__` whose effect belongs to the thread, and cannot follow a task."""
    if may_suspend(sys._getframe(2)):
        raise RuntimeError(
            f"{what} cannot be held across an `await` or a `yield`, where it would cover other "
            "tasks' work: put it around the code between them"
        )


class scope(Block):
    """Times a block. Scopes, GPU kernels and allocations inside it stand under it.

        with opscope.scope("gemm", domain="blas", args={"n": n}, flops=2 * n**3):
            ...

    With `custom=True` it is a custom operator T, with the rows T, T::pure_python and T::subop.

    A block with an `await` or a `yield` in it is timed as a Task is: from start to end, with no
    self time and nothing under it. `profile_op` times such a function's own work.
    """

    __slots__ = ("_details", "_runs", "_site")

    def __init__(
        self,
        name: str,
        *,
        domain: str | _native.Domain = "",
        custom: bool = False,
        args: dict[str, object] | None = None,
        flops: float = 0,
        bytes: float = 0,
    ) -> None:
        self._open = {}
        self._site = find_site(name, domain, custom)
        self._details = (args, flops, bytes)
        # The blocks that can be suspended, each under the frame that entered it.
        self._runs: list[tuple[int, _native.Run]] = []

    def __call__(self, function: object) -> NoReturn:
        raise TypeError("scope is for `with` blocks: decorate a function with @opscope.profile_op")

    def __enter__(self) -> None:
        frame = sys._getframe(1)
        if may_suspend(frame):
            self._runs.append((id(frame), self._site.start(*self._details)))
        else:
            self._hold(self._site.enter_with(*self._details))

    def __exit__(self, *exception: object) -> None:
        if not self._runs:
            return Block.__exit__(self)
        frame = id(sys._getframe(1))
        own = [entry for entry in self._runs if entry[0] == frame]
        if not own and get_ident() in self._open:
            return Block.__exit__(self)
        # With none of its own, it was entered through another context manager.
        entry = own[-1] if own else self._runs[0]
        self._runs.remove(entry)
        entry[1].stop()


class waiting(Block):
    """Marks a wait, which keeps it out of the caller's self time and out of T::pure_python."""

    __slots__ = ()

    def __enter__(self) -> None:
        refuse_suspension("`waiting`")
        self._hold(_native.begin_wait())


def suspends(function: object) -> bool:
    """Whether calling it only makes a generator or a coroutine."""
    return (
        inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
    )


def _unbound(function: R) -> R:
    return function


class _Bound(Generic[P, R]):
    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._ticket = _native.Ticket()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        guard = self._ticket.enter()
        try:
            return self._function(*args, **kwargs)
        finally:
            _native.end(guard)

    def __reduce__(self) -> tuple[Any, ...]:
        # A path means nothing in another process.
        return _unbound, (self._function,)


def bind(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function run under the current path and memory tag, on whichever thread.

        pool.submit(opscope.bind(decode), batch)

    It may be called many times. A custom operator stays open for as long as the result is kept.
    """
    if not callable(function):
        raise TypeError(f"bind takes a function, not {type(function).__name__}")
    if suspends(function):
        raise TypeError("bind cannot follow a generator or a coroutine: use profile_op on it")
    return _Bound(function)
