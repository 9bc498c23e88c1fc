"""Callables whose work comes after the call, and the protocol of a timed generator."""

import asyncio
import contextlib
import functools
import gc
import inspect
import types
import warnings
import weakref

import opscope
import pytest
from opscope import profile, profile_op


@profile_op
def leaf():
    pass


def passed_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


async def request():
    await asyncio.sleep(0)
    leaf()
    return 1


def items():
    yield leaf()


async def tokens():
    await asyncio.sleep(0)
    yield leaf()


class Handler:
    async def __call__(self):
        return await request()


class Source:
    def __call__(self):
        yield leaf()


async def drain(stream):
    return [it async for it in stream]


@pytest.mark.parametrize(
    ("function", "finish", "expected"),
    [
        (Handler(), asyncio.run, 1),
        (functools.partial(Handler()), asyncio.run, 1),
        (Source(), list, [None]),
        (passed_on(request), asyncio.run, 1),
        (passed_on(items), list, [None]),
        (passed_on(tokens), lambda stream: asyncio.run(drain(stream)), [None]),
        (functools.wraps(request)(lambda: asyncio.run(request())), int, 1),
    ],
)
def test_the_work_is_timed_and_not_only_its_creation(paths, function, finish, expected):
    timed = profile_op("op")(function)
    with profile() as p, warnings.catch_warnings():
        warnings.simplefilter("error")
        assert finish(timed()) == expected
    assert paths(p.report) == {"op": 1, "op/leaf": 1}
    for is_kind in (inspect.iscoroutinefunction, inspect.isgeneratorfunction):
        assert is_kind(timed) == is_kind(function)


def test_an_async_call_method_is_seen():
    assert inspect.iscoroutinefunction(profile_op(Handler()).__call__)
    assert inspect.iscoroutinefunction(opscope.bind(Handler()))
    with pytest.raises(TypeError, match="coroutine"):
        opscope.profile_function(Handler())


def test_a_coroutine_that_never_starts_warns_as_it_would_untimed():
    timed = profile_op(passed_on(request))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        timed().close()
        timed()
        gc.collect()
    assert [str(it.message) for it in caught] == ["coroutine 'request' was never awaited"]


def test_a_context_manager_and_a_started_generator_warn_once():
    @functools.wraps(items)
    def primed():
        generator = items()
        next(generator)
        return generator

    block, started = profile_op(contextlib.contextmanager(items)), profile_op(primed)
    with profile(), pytest.warns(RuntimeWarning, match="only the call of items") as caught:
        for _ in range(2):
            with block(), pytest.raises(StopIteration):
                started().send(1)
    assert [it.filename for it in caught] == [__file__] * 2


def test_a_generator_may_go_on_after_generator_exit():
    @profile_op
    def stubborn():
        with contextlib.suppress(GeneratorExit):
            yield 1
        with contextlib.suppress(GeneratorExit):
            yield 2
        return 3

    generator = stubborn()
    assert [next(generator), generator.throw(GeneratorExit)] == [1, 2]
    with pytest.raises(StopIteration, match="3"):
        generator.throw(GeneratorExit)


class Big:
    pass


def test_a_suspended_call_keeps_nothing_alive():
    def plain(given):
        del given
        while True:
            yield Big()

    async def stream(given):
        del given
        while True:
            yield Big()

    async def wait(given):
        del given
        await types.coroutine(plain)(None)

    def asend(generator, value):
        try:
            generator.asend(value).send(None)
        except StopIteration as stop:
            return stop.value

    for function, send in [(plain, None), (stream, asend), (wait, None)]:
        given, sent = Big(), Big()
        running = profile_op(function)(given)
        send = send or type(running).send
        references = [
            weakref.ref(it) for it in (given, sent, send(running, None), send(running, sent))
        ]
        del given, sent
        assert [it() for it in references] == [None] * 4


@pytest.mark.skipif(not hasattr(inspect, "markcoroutinefunction"), reason="new in Python 3.12")
def test_a_marked_function_may_give_a_future():
    async def main():
        start = inspect.markcoroutinefunction(lambda: asyncio.ensure_future(request()))
        return await profile_op(start)()

    assert asyncio.run(main()) == 1
