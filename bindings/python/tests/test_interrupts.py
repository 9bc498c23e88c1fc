"""A Ctrl-C at any point leaves nothing open."""

import contextlib
import itertools
import sys

import opscope
import pytest
from opscope import memory, profile, profile_op, profiler, scope


def block(make):
    def run():
        with make():
            pass

    return run


@profile_op
def items():
    yield


@profile_op
async def nothing():
    pass


def awaited():
    with contextlib.closing(nothing()) as call, contextlib.suppress(StopIteration):
        call.send(None)


def suspended():
    with scope("s"):
        yield


CASES = {
    "function": profile_op(lambda: None),
    "arguments": profile_op(args=["n"], flops=lambda: 1)(lambda n=(): None),
    "generator": lambda: list(items()),
    "coroutine": awaited,
    "scope": block(lambda: scope("s", args={"a": ()})),
    "task": lambda: list(suspended()),
    "waiting": block(opscope.waiting),
    "tag": block(lambda: memory.tag("t")),
    "mxnet": block(lambda: profiler.scope("t")),
}


def interrupted(function, point):
    """Raises where Python looks for signals: as a function starts, and after a native call."""
    points = itertools.count()

    def interrupt(frame, event, _):
        # In 3.10, and unlike a signal, this would skip a resumed generator's handlers.
        if sys.version_info < (3, 11) and event == "call" and frame.f_lasti >= 0:
            return
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        function()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("case", [*CASES, "bind"])
def test_what_follows_an_interrupt_stands_under_nothing(case, paths):
    with profile(gpu=False) as p:
        with scope("elsewhere"), memory.tag("elsewhere"):
            function = CASES.get(case) or opscope.bind(lambda: None)
        function()
        opscope.take_report()
        for point in itertools.count():
            # The error is kept, and with it the frames that it has passed.
            error = interrupted(function, point)
            with scope("next"), profiler.scope("next") as tag:
                assert tag == "next:"
            report = opscope.take_report()
            assert paths(report)["next"] == 1
            assert '"open"' not in report.to_json()
            if error is None:
                break
    assert point > 1 and not p.report.warnings
