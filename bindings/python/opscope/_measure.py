"""Measuring one function."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

from . import _native
from ._decorator import name_of
from ._suspension import suspends

_STATISTICS = ("mean", "median", "min", "max", "std_dev")


class Measurement:
    """One function's metrics, per call. It prints as a table, and can be pickled."""

    def __init__(self, native: _native.Measurement) -> None:
        self._native = native

    @staticmethod
    def from_json(text: str) -> "Measurement":
        """Reads what `to_json` gave."""
        return Measurement(_native.Measurement(text))

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self.to_json())["measurements"][0]
        return stored

    @property
    def calls(self) -> list[int]:
        """The calls in each repeat."""
        return list(self._stored["calls"])

    @property
    def warnings(self) -> list[str]:
        """Whatever makes the figures doubtful."""
        return list(self._stored["warnings"])

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A flat dict for each metric. One that is unavailable says why, and has no figures."""
        return [
            {
                "function": self._stored["name"],
                "metric": metric["name"],
                "device": metric["device"],
                "unit": next((unit for sample in metric["samples"] for unit in sample), None),
                **{key: metric.get("statistics", {}).get(key) for key in _STATISTICS},
                "samples": [value for sample in metric["samples"] for value in sample.values()],
                "unavailable": metric.get("unavailable", {}).get("reason"),
            }
            for metric in self._stored["metrics"]
        ]

    def __getitem__(self, metric: str) -> dict[str, Any]:
        """The row of a metric, such as "wall_time"."""
        for row in self.rows:
            if row["metric"] == metric:
                return row
        raise KeyError(metric)

    def to_json(self) -> str:
        """Every sample and statistic, in the stored format."""
        return self._native.to_json()

    def to_csv(self) -> str:
        """A line for each metric."""
        return self._native.to_csv()

    def __repr__(self) -> str:
        return self._native.table()

    def __reduce__(self) -> tuple[Any, ...]:
        return Measurement.from_json, (self.to_json(),)


def profile_function(
    function: Callable[..., object],
    metrics: Iterable[str] = (),
    *,
    setup: Callable[[], object] | None = None,
    name: str | None = None,
    warm_up: int = 10,
    calls: int | None = None,
    repeats: int = 10,
    min_time: float | None = None,
    cool_down: float = 0,
    repeats_per_cool_down: int = 1,
    flush_cache: int = 0,
) -> Measurement:
    """Calls `function` many times, and gives the wall time and these metrics per call.

        print(opscope.profile_function(lambda: sorted(data), ["cpu_time", "page_faults"]))

    metrics: any of `metric_names()`.
    setup: runs unmeasured before each repeat, and `function` is given its result.
    warm_up, calls, repeats: calls that are not measured, calls in a repeat, and samples to take.
    min_time: a repeat of fewer seconds is made again with more calls. The default is 0.01, and
        zero with `calls`, `setup` or `flush_cache`.
    cool_down: seconds to sleep after every `repeats_per_cool_down` repeats.
    flush_cache: bytes to rewrite before each repeat, to empty the CPU's caches.
    """
    if suspends(function):
        raise TypeError("calling a generator or a coroutine function runs none of its code")
    given = {
        "name": name_of(function) if name is None else name,
        "metrics": [metrics] if isinstance(metrics, str) else list(metrics),
        "warm_up": warm_up,
        "calls": calls,
        "repeats": repeats,
        "min_time": min_time,
        "cool_down": cool_down,
        "repeats_per_cool_down": repeats_per_cool_down,
        "flush_cache": flush_cache,
    }
    return Measurement(_native.profile_function(function, setup, given))


def compare(measurements: Iterable[Measurement]) -> str:
    """One table of several measurements."""
    return _native.compare([measurement._native for measurement in measurements])
