"""Ways in which a recording ends that its program did not plan."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import opscope
import pytest
from opscope import profile, profiler, scope

STARTS = {
    "variables": "os.environ.update(OPSCOPE_REPORT='report.json', OPSCOPE_TRACE='trace.json')",
    "profile": "opscope.profile('trace.json', report='report.json').start()",
    "mxnet": "profiler.set_config(filename='trace.json', report='report.json'); "
    "profiler.set_state('run')",
}


@pytest.mark.parametrize("start", STARTS)
def test_a_ctrl_c_leaves_whole_files_and_the_same_exit_status(start, strict):
    source = f"""
import atexit, os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(lambda: opscope.profile_op("at_exit")(len)(""))
import opscope
from opscope import profiler
{STARTS[start]}
with opscope.scope("interrupted"):
    signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGINT
    report = opscope.load("report.json")
    spans = [it["name"] for it in strict.events("trace.json") if it["ph"] == "X"]
    assert sorted(row["name"] for row in report.rows) == sorted(spans) == ["at_exit", "interrupted"]
    assert not report.unfinished


def test_stop_finishes_a_recording_whose_handle_is_lost(strict):
    profile("trace.json").start()
    with scope("kept"):
        pass
    with pytest.raises(RuntimeError, match=r"opscope\.stop\(\)"):
        profile().start()
    assert opscope.stop().row("kept")["count"] == 1
    assert [it["name"] for it in strict.events("trace.json") if it["ph"] == "X"] == ["kept"]
    with pytest.raises(RuntimeError, match="no recording"):
        opscope.stop()


def test_stop_inside_a_block_gives_that_blocks_report():
    with profile() as p:
        stopped = opscope.stop()
    assert p.report is stopped


def test_stop_finishes_mxnets_recording(strict):
    profiler.set_state("run")
    with scope("kept"):
        pass
    assert opscope.stop().row("kept")["count"] == 1
    assert [it["name"] for it in strict.events("profile.json") if it["ph"] == "X"] == ["kept"]
    with profile():
        assert opscope.is_recording()


def test_stop_finishes_the_recording_of_the_variables(script):
    source = """
        import opscope
        with opscope.scope("kept"):
            pass
        assert opscope.stop().row("kept") and not opscope.load("report.json").unfinished
        with opscope.profile(), opscope.scope("later"):
            pass
    """
    script(source, OPSCOPE_REPORT="report.json")
    assert [row["name"] for row in opscope.load("report.json").rows] == ["kept"]


def test_relative_paths_in_the_variables_do_not_follow_a_change_of_directory(script):
    source = """
        import os, opscope
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        with opscope.scope("step"):
            pass
    """
    script(source, OPSCOPE_TRACE="trace.json", OPSCOPE_REPORT="report.json", OPSCOPE_DIR="live")
    assert not list(Path("elsewhere").iterdir())
    assert all(opscope.load(it).row("step") for it in ("trace.json", "report.json", "live"))


@pytest.mark.parametrize("folder", ["", "live"])
def test_a_report_says_when_forked_children_had_nowhere_to_record(script, folder):
    source = """
        import os, subprocess, sys, opscope
        with opscope.profile(gpu=False, dir=sys.argv[1] or None) as p:
            subprocess.run([sys.executable, "-c", ""])
            assert not opscope.report().warnings
            if os.fork() == 0:
                os._exit(0)
            os.wait()
        print(p.report.to_json())
    """
    warnings = json.loads(script(source, folder).stdout).get("warnings", [])
    assert ["children were not recorded" in it for it in warnings] == ([] if folder else [True])
