"""Work that a coroutine gives to other tasks and threads stays under it."""

import asyncio
import inspect

import pytest
from opscope import bind, profile, profile_op, scope


@profile_op
async def embed():
    await asyncio.sleep(0)
    with scope("inner"):
        return 1


@profile_op
def tokenize():
    with scope("inner"):
        return 1


async def untimed():
    await asyncio.sleep(0)
    with scope("block"), scope("inner"):
        return 1


@pytest.mark.parametrize(
    ("start", "child"),
    [
        (embed, "embed"),
        (untimed, "block"),
        (lambda: asyncio.to_thread(tokenize), "tokenize"),
        (lambda: bind(embed)(), "embed"),
    ],
)
def test_each_task_stands_under_the_coroutine_that_made_it(start, child, paths):
    async def request():
        assert await asyncio.gather(start(), asyncio.create_task(start())) == [1, 1]

    async def main():
        await asyncio.gather(profile_op("a")(request)(), profile_op("b")(request)(), start())

    with profile() as p:
        asyncio.run(main())
    under = {f"{name}/{path}": 2 for name in "ab" for path in (child, f"{child}/inner")}
    assert paths(p.report) == {"a": 1, "b": 1, child: 1, f"{child}/inner": 1, **under}
    assert not p.report.open_scopes


def test_a_task_that_outlives_its_maker_is_no_longer_under_it(paths):
    async def background(go):
        await go.wait()
        tokenize()

    @profile_op
    async def request(go):
        return asyncio.create_task(background(go))

    async def main():
        task = await request(go := asyncio.Event())
        go.set()
        await task

    with profile() as p:
        asyncio.run(main())
    assert paths(p.report) == {"request": 1, "tokenize": 1, "tokenize/inner": 1}


def test_the_maker_is_the_innermost_coroutine_that_is_still_running(paths):
    @profile_op
    async def request():
        await embed()
        await asyncio.create_task(untimed())

    with profile() as p:
        asyncio.run(request())
    assert paths(p.report)["request/block"] == 1


def test_a_bound_coroutine_or_generator_runs_under_its_path(paths):
    def items():
        yield tokenize()

    with profile() as p:
        with scope("maker"):
            coroutine, generator = bind(untimed), bind(items)
        assert inspect.iscoroutinefunction(coroutine) and asyncio.run(coroutine()) == 1
        for _ in generator():
            tokenize()
    assert {"maker/block/inner", "maker/tokenize", "tokenize"} < set(paths(p.report))
