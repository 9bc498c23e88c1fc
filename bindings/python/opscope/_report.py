"""What a recording measured."""

import functools
import html
import json
import os
from pathlib import Path
from typing import Any

from . import _native

Row = dict[str, Any]


def command_function(name: str) -> Any:
    """The wheel has these, but an engine's own copy of the package may not."""
    if not hasattr(_native, name):
        raise RuntimeError(f"`{name}` needs the feature `command` of opscope-pyo3")
    return getattr(_native, name)


class Report:
    """What a recording measured. It prints as a table, shows in a notebook, and can be pickled.

    Times are in nanoseconds. `pandas.DataFrame(report.rows)` gives a data frame.
    """

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    @staticmethod
    def from_json(text: str) -> "Report":
        """Reads what `to_json` gave, or a report file's text. `opscope.load` reads traces too."""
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
    def kernels(self) -> list[Row]:
        """A dict for each GPU kernel and kind of copy. Its "launchers" are a list of dicts."""
        return [{"launchers": [], **it} for it in self._stored.get("gpu", {}).get("kernels", [])]

    @property
    def open_scopes(self) -> list[Row]:
        """A flat dict for each scope that had begun and not ended. Those are in no row."""
        return _even(self._stored.get("open", []))

    @property
    def unfinished(self) -> bool:
        """Whether it was stored while its recording ran, so that later calls may be missing."""
        return bool(self._stored.get("unfinished", False))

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

    def top(self, count: int) -> "Report":
        """A copy with only the first rows, as in `report.sorted("self").top(10)`."""
        if count < 0:
            raise ValueError(f"top takes a count of rows, not {count}")
        return Report(self._native.selected("", count))

    def filter(self, *globs: str) -> "Report":
        """A copy with the rows that match a glob on `name` or `domain:name`. `-` excludes."""
        return Report(self._native.selected(",".join(globs), None))

    def __add__(self, other: "Report") -> "Report":
        """Merges two reports exactly, such as those of two processes."""
        if not isinstance(other, Report):
            return NotImplemented
        return Report(self._native.merged(other._native))

    def __radd__(self, other: int) -> "Report":
        """Lets `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def table(self) -> str:
        """Every table, whole. Printing the report itself gives what fits one screen."""
        return self._native.render("table")

    def tree(self) -> str:
        """The call tree as text."""
        return self._native.render("tree")

    def to_json(self) -> str:
        """The whole report, in the stored format."""
        return self._native.render("json")

    def to_csv(self) -> str:
        """The report as CSV."""
        return self._native.render("csv")

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """A page with sortable tables and a flame graph. With a `path`, it is written there too."""
        page: str = command_function("to_html")(self._native)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str | None:
        """For Jupyter. With no calls it is left to show the text, which says what to do."""
        if not (self._stored["rows"] and hasattr(_native, "to_html")):
            return None
        # A frame keeps the page's style and scripts apart from the notebook's.
        style = "width: 100%; height: 640px; border: 0; resize: vertical"
        frame = f'title="opscope report" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {frame} srcdoc="{html.escape(self.to_html())}"></iframe>'

    def __repr__(self) -> str:
        return self._native.brief()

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
