"""Daemon threads that are in Python code under a native call when the interpreter ends."""

import json
from pathlib import Path

import pytest

CALLS = {
    "argument": "opscope.scope('s', args={'a': Slow()}).__enter__()",
    "marker": "domain.new_marker('m').mark(args={Slow(): 1})",
    "flops": "opscope.scope('s', flops=Slow()).__enter__()",
    "counter": "domain.new_counter('c').increment(Slow())",
    "address": "opscope.memory.Pool('host').freed(Slow())",
    "grow": "opscope.memory.Pool('host').grow(spin, 8)",
    "option": "opscope.profiler.set_config(filename=Slow())",
    "path": "opscope.switch_trace(Slow())",
    "function": "opscope.profile_function(spin)",
    "setup": "opscope.profile_function(len, setup=spin)",
    "result": "opscope.profile_function(type('Dying', (), {'__del__': spin}))",
    "repeats": "opscope.profile_function(int, repeats=Slow())",
    "thread name": "setattr(threading, 'enumerate', spin) or domain.new_task('t').start()",
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_process_ends_as_it_would_unprofiled(script, call):
    source = f"""
        import sys, threading, time, types
        import opscope

        def spin(*_):
            inside.set()
            while True:
                time.sleep(0.001)

        class Slow:
            __str__ = __index__ = __float__ = __fspath__ = spin

        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        # The daemon wakes while the modules are being removed.
        sys.modules["lingering"] = types.ModuleType("lingering")
        sys.modules["lingering"].it = Lingering()
        inside, domain = threading.Event(), opscope.Domain("d")
        with opscope.scope("main"):
            threading.Thread(target=lambda: {call}, daemon=True).start()
            assert inside.wait(30)
    """
    assert script(source, OPSCOPE_REPORT="report.json", OPSCOPE_GPU="0").stderr == ""
    rows = json.loads(Path("report.json").read_text())["rows"]
    assert [row["count"] for row in rows if row["name"] == "main"] == [1]
