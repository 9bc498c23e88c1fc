"""What a recording measured."""

import functools
import json
from typing import Any

from . import _native

Row = dict[str, Any]


class Report:
    """What a recording measured. It prints as a table, and can be pickled.

    Times are in nanoseconds. `pandas.DataFrame(report.rows)` gives a data frame.
    """

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    @staticmethod
    def from_json(text: str) -> "Report":
        """Reads what `to_json` gave, or a report file."""
        return Report(_native.Report(text))

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self.to_json())
        return stored

    @property
    def rows(self) -> list[Row]:
        """A flat dict for each operator, all with the same keys. A missing figure is None."""
        return _even([_flat(row) for row in self._stored["rows"]])

    @property
    def counters(self) -> list[Row]:
        """A flat dict for each counter."""
        return _even(self._stored["counters"])

    @property
    def paths(self) -> list[Row]:
        """The call tree, with each row's callers under the key "path", as "outer/inner"."""
        paths: list[Row] = []
        for row in self._stored["paths"]:
            callers = "" if row["parent"] is None else paths[row["parent"]]["path"] + "/"
            paths.append({"path": callers + row["name"], **row})
        return _even(paths)

    @property
    def memory(self) -> list[Row]:
        """A flat dict for each holder of memory: a device, a path, a tag and a name."""
        devices = self._stored.get("memory", {}).get("devices", [])
        return _even(
            [
                {"device": device["device"], "path": "", "tag": None, "name": None, **holder}
                for device in devices
                for holder in device["holders"]
            ]
        )

    @property
    def warnings(self) -> list[str]:
        """Whatever makes the figures incomplete, besides `lost_events`."""
        return list(self._stored["warnings"])

    @property
    def lost_events(self) -> int:
        """The events that the trace lacks. The statistics include them."""
        return int(self._stored["lost"]["events"])

    def row(self, name: str, domain: str | None = None) -> Row:
        """The first row with this name. With none, it raises KeyError."""
        for row in self.rows:
            if row["name"] == name and domain in (None, row["domain"]):
                return row
        raise KeyError(name)

    def sorted(self, by: str = "total", *, ascending: bool | None = None) -> "Report":
        """A copy whose rows are in the order of a column, such as "self", "count" or "p99".

        Unless `ascending` says otherwise, text goes from A to Z, and figures from the greatest.
        """
        return Report(self._native.sorted(by, ascending))

    def __add__(self, other: "Report") -> "Report":
        """Merges two reports exactly, such as those of two processes."""
        if not isinstance(other, Report):
            return NotImplemented
        return Report(self._native.merged(other._native))

    def __radd__(self, other: int) -> "Report":
        """Lets `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def tree(self) -> str:
        """The call tree as text."""
        return self._native.render("tree")

    def to_json(self) -> str:
        """The whole report, in the stored format."""
        return self._native.render("json")

    def to_csv(self) -> str:
        """The report as CSV."""
        return self._native.render("csv")

    def __repr__(self) -> str:
        return self._native.render("table")

    def __reduce__(self) -> tuple[Any, ...]:
        return Report.from_json, (self.to_json(),)


def _flat(row: Row) -> Row:
    nested = ("histogram", "sum_ns", "queue", "latency")
    flat = {key: value for key, value in row.items() if key not in nested}
    for key, value in row.get("queue", {}).items():
        flat["queued" if key == "count" else key] = value
    for key, value in row.get("latency", {}).items():
        if key != "histogram":
            flat[f"latency_{key}"] = value
    return flat


def _even(rows: list[Row]) -> list[Row]:
    empty = dict.fromkeys(key for row in rows for key in row)
    return [empty | row for row in rows]
