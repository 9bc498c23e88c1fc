"""`load`, `to_html`, and the command that the wheel installs."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import opscope
import pytest
from opscope import Report, profile, scope

COMMANDS = {
    "script": [str(Path(sysconfig.get_path("scripts"), "opscope"))],
    "module": [sys.executable, "-m", "opscope"],
}


def recorded(*arguments, **options):
    with profile(*arguments, gpu=False, **options) as p:
        for _ in range(3):
            with scope("outer"), scope("</script>"):
                pass
    return p.report


@pytest.mark.parametrize("path", ["report.json", "trace.json", "trace.opscope", "live"])
def test_load_takes_a_report_a_trace_or_a_folder(path, paths):
    recorded(path if "trace" in path else None, report="report.json", dir="live")
    assert paths(opscope.load(Path(path))) == {"outer": 3, "outer/</script>": 3}


def test_load_names_what_is_wrong():
    Path("notes.txt").write_text("words")
    with pytest.raises(FileNotFoundError, match=r"missing\.json"):
        opscope.load("missing.json")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        opscope.load("notes.txt")


@pytest.mark.parametrize("form", ["array", "object"])
def test_from_json_sends_a_trace_to_load(form):
    recorded("trace.json", trace_form=form)
    with pytest.raises(ValueError, match=r"it is a trace.*opscope\.load"):
        Report.from_json(Path("trace.json").read_text())


def test_the_page_is_written_and_keeps_names_as_text():
    report = recorded()
    page = report.to_html("report.html")
    assert Path("report.html").read_text(encoding="utf-8") == page and '"outer"' in page
    assert page.count("</script>") == page.count("<script")
    assert report._repr_html_().count("<") == 2


def test_a_report_with_no_calls_says_what_to_do():
    with profile() as p:
        pass
    assert "opscope.torch.annotate(model)" in str(p.report)
    assert "annotate" not in str(recorded())


def test_importing_the_package_does_not_import_pytorch(script):
    Path("torch.py").write_text("raise SystemExit('imported')")
    done = script("import opscope.torch; from opscope import *; print('torch' in dir())")
    assert done.stdout == "False\n"


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_wheel_has_the_command(command, monkeypatch):
    def run(*arguments):
        return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=100)

    recorded("trace.opscope")
    monkeypatch.setenv("MXNET_PROFILER_AUTOSTART", "1")
    assert Report.from_json(run("report", "trace.opscope", "-f", "json").stdout).row("outer")
    assert not Path("profile.json").exists()
    monkeypatch.delenv("MXNET_PROFILER_AUTOSTART")

    assert run("--version").stdout == f"opscope {opscope.__version__}\n"
    failed = run("report", "missing.json")
    assert failed.returncode == 2 and "missing.json" in failed.stderr
    program = "import opscope\nwith opscope.scope('inside'): raise SystemExit(7)"
    ran = run("run", "--", sys.executable, "-c", program)
    assert ran.returncode == 7 and "inside" in ran.stdout + ran.stderr
    # This one starts the command again.
    checks = json.loads(run("doctor", "-f", "json").stdout)["checks"]
    assert "driver" in [it["name"] for it in checks]


def test_top_and_filter_give_copies_with_fewer_rows():
    with opscope.profile() as p:
        for name in ("load", "gemm", "gemm", "gemv", "gemv", "gemv"):
            with opscope.scope("step"), opscope.scope(name, domain="blas"):
                pass
    report = p.report.sorted("count")

    def names(rows):
        return [row["name"] for row in rows]

    assert names(report.top(2).rows) == ["step", "gemv"] and len(report.rows) == 4
    assert names(report.filter("blas:*", "-load").rows) == ["gemv", "gemm"]
    assert names(report.filter("gemm").paths) == ["step", "gemm"]
    with pytest.raises(ValueError, match="-1"):
        report.top(-1)
