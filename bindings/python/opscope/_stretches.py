"""Generators and coroutines that stand for others, and time each of their resumptions."""

import contextlib
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from . import _native
from ._compiler import is_compiling

#: Gives the call, and the generator or coroutine that runs in it.
Start = Callable[..., tuple[Any, Any]]


def generator_function(
    start: Start, untimed: Callable[..., Any] | None = None, *, ends: bool = True
) -> Callable[..., Any]:
    """`untimed` is the generator function itself, for `torch.compile` to trace."""

    # Not `yield from`, which would turn a thrown GeneratorExit into a `close`.
    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if untimed is not None and is_compiling():
            return (yield from untimed(*args, **kwargs))
        call, inner = start(*args, **kwargs)
        del args, kwargs
        resume, value = inner.send, None
        try:
            while True:
                try:
                    call.resume()
                    # In a list, so that this frame does not keep a large item alive.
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
        finally:
            if ends:
                call.end()

    return generator


_in_stretches: Callable[..., Any]
_in_stretches = types.coroutine(generator_function(lambda *given: given, ends=False))


def coroutine_function(start: Start) -> Callable[..., Any]:
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        call, inner = start(*args, **kwargs)
        del args, kwargs
        token = None
        try:
            if _native.is_recording():
                token = _native.lineage.set(call.lead())
            return await _in_stretches(call, inner)
        finally:
            call.end()
            _restore_lineage(token)

    return coroutine


def _restore_lineage(token: Any) -> None:
    # A coroutine that is collected, or closed by another task, ends in another context.
    if token is not None:
        with contextlib.suppress(ValueError):
            _native.lineage.reset(token)


def async_generator_function(start: Start) -> Callable[..., Any]:
    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, inner = start(*args, **kwargs)
        del args, kwargs
        try:
            step = _first_step(inner)
            while True:
                try:
                    item = [await _in_stretches(call, step)]
                except StopAsyncIteration:
                    return
                del step
                try:
                    step = inner.asend((yield item.pop()))
                except BaseException as error:
                    step = inner.athrow(error)
        finally:
            call.end()

    return async_generator


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hides `inner` from the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def function_like(
    code: types.CodeType, start: Start, untimed: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """A function of the same kind as the code's, which `suspends`."""
    if code.co_flags & inspect.CO_COROUTINE:
        return coroutine_function(start)
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        return async_generator_function(start)
    function = generator_function(start, untimed)
    return types.coroutine(function) if code.co_flags & inspect.CO_ITERABLE_COROUTINE else function


class _Made:
    """The `Start` of something that exists already."""

    def __init__(self, call: _native.Call, inner: Any) -> None:
        self._unstarted = [(call, inner)]

    def __call__(self) -> tuple[_native.Call, Any]:
        return self._unstarted.pop()

    def __del__(self) -> None:
        # Only the outer coroutine knows whether it was closed, or should have been awaited.
        for _, inner in self._unstarted:
            if isinstance(inner, types.CoroutineType):
                inner.close()


def continued(call: _native.Call, made: object) -> Any:
    """Goes on with `call` in a generator or a coroutine that has not started, or gives None."""
    if inspect.iscoroutine(made) and inspect.getcoroutinestate(made) == inspect.CORO_CREATED:
        code = made.cr_code
    elif inspect.isgenerator(made) and inspect.getgeneratorstate(made) == inspect.GEN_CREATED:
        code = made.gi_code
    elif inspect.isasyncgen(made) and not getattr(made, "ag_suspended", False):
        code = made.ag_code
    else:
        return None
    outer = function_like(code, _Made(call, made))()
    outer.__name__, outer.__qualname__ = made.__name__, made.__qualname__
    return outer
