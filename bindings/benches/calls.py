"""What each call costs from Python, in nanoseconds: the median of 15 loops, loop included."""

import statistics
import tempfile
import timeit

import opscope
from opscope import profiler

CALLS = 20_000
ROUNDS = 15
CASES = {
    "task start and stop": "task.start(); task.stop()",
    "counter increment": "counter.increment()",
    "marker": "marker.mark()",
    "@profile_op call": "operator()",
    "with scope": "with scope('scope'): pass",
    "with an empty manager": "with Empty('scope'): pass",
}


class Empty:
    """The yardstick for `scope`: a context manager written in Python that does nothing."""

    def __init__(self, name: str) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


@opscope.profile_op
def operator() -> None:
    pass


def measure() -> list[float]:
    """Gives each case's time, and then that of `scope` over that of the empty manager."""
    domain = profiler.Domain("bench")
    names = {
        "task": domain.new_task("task"),
        "counter": domain.new_counter("counter"),
        "marker": domain.new_marker("marker"),
        "operator": operator,
        "scope": opscope.scope,
        "Empty": Empty,
    }
    timers = [timeit.Timer(statement, globals=names) for statement in CASES.values()]
    rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
    times = [statistics.median(case) / CALLS * 1e9 for case in zip(*rounds, strict=True)]
    # The ratio is taken within each round, since the host's speed can change between rounds.
    return [*times, statistics.median(scope / empty for *_, scope, empty in rounds)]


def main() -> None:
    states = {"never started": measure()}
    with tempfile.TemporaryDirectory() as folder:
        profiler.set_config(filename=f"{folder}/profile.json", aggregate_stats=True)
        profiler.set_state("run")
        states["running"] = measure()
        profiler.set_state("stop")
        states["stopped"] = measure()
        report = opscope.report()
        profiler.dump()
    assert report.row("task")["count"] == CALLS * ROUNDS and report.lost_events == 0

    print(" " * 22, *(f"{state:>14}" for state in states))
    for case, *figures in zip([*CASES, "scope / empty manager"], *states.values(), strict=True):
        decimals = 0 if case in CASES else 2
        print(f"{case:22}", *(f"{figure:14.{decimals}f}" for figure in figures))


if __name__ == "__main__":
    main()
