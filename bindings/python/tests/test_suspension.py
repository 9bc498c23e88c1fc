"""Generators and asyncio."""

import asyncio
import contextlib
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import opscope
import pytest
from opscope import memory, profile, profile_op, profiler, scope

MS = 1_000_000


@profile_op
def leaf():
    pass


def test_a_generator_is_timed_only_while_it_runs(paths):
    @profile_op
    def batches():
        try:
            received = yield leaf()
            yield received
        except KeyError:
            yield "caught"
        return "done"

    assert inspect.isgeneratorfunction(batches)
    with profile() as p, ThreadPoolExecutor(1) as other:
        items = batches()
        next(items)
        with scope("consumer"):
            time.sleep(0.05)
        assert other.submit(items.send, 3).result() == 3
        assert items.throw(KeyError()) == "caught"
        with pytest.raises(StopIteration, match="done"):
            next(items)
        abandoned = batches()
        next(abandoned)
        abandoned.close()
    assert paths(p.report) == {"batches": 2, "batches/leaf": 2, "consumer": 1}
    row = p.report.row("batches")
    assert row["elapsed_ns"] - row["total_ns"] > 49 * MS


def test_interleaved_coroutines_keep_their_own_paths(paths, strict):
    async def work():
        for _ in range(3):
            leaf()
            await asyncio.sleep(0.01)
        return 1

    first, second = profile_op("first")(work), profile_op("second")(work)
    assert inspect.iscoroutinefunction(first)

    async def main():
        cancelled = asyncio.ensure_future(profile_op("cancelled")(asyncio.sleep)(60))
        assert await asyncio.gather(first(), second()) == [1, 1]
        cancelled.cancel()
        with pytest.raises(asyncio.CancelledError):
            await cancelled

    with profile("trace.json") as p:
        asyncio.run(main())
    expected = {"first": 1, "first/leaf": 3, "second": 1, "second/leaf": 3, "cancelled": 1}
    assert paths(p.report) == expected
    first = p.report.row("first")
    assert first["elapsed_ns"] > 29 * MS
    assert (first["latency_count"], first["latency_max_ns"]) == (1, first["elapsed_ns"])
    assert not any(isinstance(value, dict | list) for value in first.values())
    assert sum(it["ph"] == "b" for it in strict.events("trace.json", keep_as="python-async")) == 3


def test_an_async_generator_is_timed_and_closed_once(paths):
    closed, kept, errors = [], [], []

    @profile_op
    async def tokens():
        try:
            for token in range(3):
                await asyncio.sleep(0)
                leaf()
                yield token
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        assert [token async for token in tokens()] == [0, 1, 2]
        kept.append(tokens())
        await anext(kept[0])

    assert inspect.isasyncgenfunction(tokens)
    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"tokens": 2, "tokens/leaf": 4}
    assert (closed, errors) == ([True, True], [])


@contextlib.contextmanager
def delegated(name):
    with scope(name):
        yield


class Wrapped:
    def __init__(self, name):
        self.scope = scope(name)

    def __enter__(self):
        self.scope.__enter__()

    def __exit__(self, *exception):
        self.scope.__exit__(*exception)


class Helped(Wrapped):
    def __enter__(self):
        self.prepare()

    def prepare(self):
        self.start()

    def start(self):
        self.scope.__enter__()


class Stacked(contextlib.ExitStack):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def __enter__(self):
        self.start()

    def start(self):
        self.enter_context(scope(self.name))


@pytest.mark.parametrize("block", [scope, delegated, Wrapped, Helped, Stacked])
def test_a_block_that_awaits_covers_no_other_task(paths, block):
    async def request():
        with block("prepare"):
            leaf()
        with block("request"):
            try:
                raise KeyError
            except KeyError:
                with contextlib.nullcontext():
                    await asyncio.sleep(0.02)
        with block("reply"):
            leaf()

    async def main():
        await asyncio.gather(request(), request())

    with profile() as p:
        asyncio.run(main())
    inner = {"prepare/leaf": 2, "reply/leaf": 2}
    assert paths(p.report) == {"prepare": 2, "request": 2, "reply": 2, **inner}
    assert p.report.row("request")["min_ns"] > 19 * MS


def test_a_context_manager_may_have_blocks_of_its_own(paths):
    class Session(contextlib.nullcontext):
        def __enter__(self):
            with scope("connect"), memory.tag("socket"):
                leaf()

    @contextlib.asynccontextmanager
    async def request():
        with scope("request"):
            yield

    async def main():
        with Session():
            async with request():
                await asyncio.create_task(profile_op("other")(asyncio.sleep)(0))

    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"connect": 1, "connect/leaf": 1, "request": 1, "other": 1}


def test_an_exit_stack_in_a_coroutine_covers_no_other_task(paths):
    async def request():
        with contextlib.ExitStack() as stack:
            stack.enter_context(scope("request"))
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(request(), request(), profile_op("other")(asyncio.sleep)(0))

    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"request": 2, "other": 1}


def test_a_block_that_a_helper_leaves_open_covers_no_other_task(paths):
    async def request():
        timer = Helped("request")
        timer.start()
        await asyncio.sleep(0)
        timer.__exit__()

    async def main():
        await asyncio.gather(request(), profile_op("other")(asyncio.sleep)(0))

    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"request": 1, "other": 1}


def test_a_helper_that_ends_its_blocks_keeps_what_is_under_them(paths):
    def stacked():
        with contextlib.ExitStack() as stack:
            stack.enter_context(scope("stacked"))
            leaf()

    def by_hand():
        timer = Helped("by_hand")
        timer.start()
        leaf()
        timer.__exit__()

    class Session(contextlib.nullcontext):
        def __enter__(self):
            stacked()
            by_hand()

    async def main():
        stacked()
        by_hand()
        with Session():
            await asyncio.sleep(0)

    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"stacked": 2, "stacked/leaf": 2, "by_hand": 2, "by_hand/leaf": 2}


def test_a_block_that_yields_may_end_on_another_thread(paths):
    def batches():
        with scope("Epoch", custom=True), scope("epoch"):
            yield

    with profile() as p, ThreadPoolExecutor(1) as other:
        items = batches()
        next(items)
        leaf()
        other.submit(items.close).result()
    counts = {row["name"]: row["count"] for row in p.report.rows}
    assert counts["Epoch"] == counts["epoch"] == paths(p.report)["leaf"] == 1


@pytest.mark.parametrize(
    "block", [lambda: memory.tag("t"), lambda: profiler.scope("t"), opscope.waiting]
)
def test_what_belongs_to_a_thread_refuses_to_be_suspended(block):
    async def main():
        with block():
            leaf()
        with pytest.raises(RuntimeError, match="across an `await`"), block():
            await asyncio.sleep(0)

    asyncio.run(main())


@pytest.mark.parametrize("header", ["def", "async def"])
def test_a_long_block_is_judged_as_a_short_one(header, paths):
    """Its jump needs a prefix, which is where Python 3.10 says that the frame is."""
    body = "        leaf()\n" * 300
    names = {"scope": scope, "memory": memory, "leaf": leaf}
    exec(f"{header} long():\n    with scope('long'), memory.tag('t'):\n{body}", names)
    with profile() as p:
        if coroutine := names["long"]():
            asyncio.run(coroutine)
    assert paths(p.report) == {"long": 1, "long/leaf": 300}
