import subprocess
import sys
import textwrap
from pathlib import Path

import opscope
import pytest
from opscope import profiler


@pytest.fixture(autouse=True)
def leaves_no_recording(in_empty_folder):
    yield
    profiler.set_state("stop")
    profiler.set_config()
    assert not opscope.is_recording()


@pytest.fixture
def script(monkeypatch):
    """Runs Python source in a process of its own."""

    def run(source, *arguments, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        Path("script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "script.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def paths():
    """A report's calls on each path."""
    return lambda report: {row["path"]: row["count"] for row in report.paths}
