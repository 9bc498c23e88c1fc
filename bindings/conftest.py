"""What the tests of both interfaces share."""

import json
import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


class Strict:
    """Reads JSON as a strict parser does."""

    @staticmethod
    def loads(text: str) -> object:
        def refuse(word: str) -> None:
            raise ValueError(f"{word} is not JSON")

        return json.loads(text, parse_constant=refuse)

    @classmethod
    def events(cls, path: str | Path, keep_as: str | None = None) -> list[dict[str, object]]:
        """A trace's events. With `keep_as`, CI also loads the trace into Perfetto."""
        trace = cls.loads(Path(path).read_text(encoding="utf-8"))
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        if keep_as and (folder := os.environ.get("OPSCOPE_TEST_TRACES")):
            phases = [event["ph"] for event in events]
            shutil.copy(path, Path(folder, f"{keep_as}.json"))
            expected = f"{sum(map(phases.count, 'Xbi'))} {phases.count('s')}\n"
            Path(folder, f"{keep_as}.expected").write_text(expected)
        return events


@pytest.fixture
def strict() -> type[Strict]:
    return Strict


@pytest.fixture
def awkward_names() -> list[str]:
    return ['"quoted"', "back\\slash\\", "new\nline\t\x1b[31m", "🦀 ünï", "x" * 65536]
