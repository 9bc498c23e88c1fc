"""Other processes, the end of this one, and the GIL."""

import json
import subprocess
import sys
from pathlib import Path

import opscope
import pytest


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_process_records_its_own(script, strict, method):
    source = """
        import multiprocessing, sys
        import opscope
        from opscope import profiler

        @opscope.profile_op
        def work():
            pass

        def child(rank):
            work()
            assert not opscope.is_recording()
            profiler.set_config(filename=f"rank{rank}.json")
            profiler.set_state("run")
            work()
            profiler.dump()
            with opscope.profile() as p:
                work()
            return p.report

        if __name__ == "__main__":
            profiler.set_state("run")
            with opscope.scope("parent"), multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                first, second = pool.map(opscope.bind(child), range(2))
            print((first + second + opscope.report()).to_json())
    """
    report = opscope.Report.from_json(script(source, method).stdout)
    assert {row["path"]: row["count"] for row in report.paths} == {"work": 2, "parent": 1}
    for path, name in [("profile", "parent"), ("rank0", "work"), ("rank1", "work")]:
        assert [it["name"] for it in strict.events(f"{path}.json") if it["ph"] == "X"] == [name]


def test_a_forked_child_may_leave_its_parents_blocks(script, strict):
    script("""
        import os, opscope
        with opscope.profile("trace.json") as p, opscope.scope("both"), opscope.memory.tag("t"):
            child = os.fork()
            if child:
                assert os.waitpid(child, 0)[1] == 0
        assert len(p.report.rows) == (1 if child else 0)
        assert child or "parent" in p.report.warnings[0]
    """)
    assert [it["name"] for it in strict.events("trace.json") if it["ph"] == "X"] == ["both"]


def test_the_variables_record_a_script_with_a_busy_daemon_thread(script):
    source = """
        import threading, opscope

        @opscope.profile_op
        def spin():
            started.set()
            while True:
                with opscope.scope("turn"):
                    pass

        started = threading.Event()
        threading.Thread(target=spin, daemon=True).start()
        with opscope.scope("main"):
            started.wait()
    """
    script(source, OPSCOPE_REPORT="report.json")
    rows = json.loads(Path("report.json").read_text())["rows"]
    assert [row["count"] for row in rows if row["name"] == "main"] == [1]


@pytest.mark.parametrize("dump", ["opscope.dump()", "profiler.dump(False)", "profiler.dump()"])
def test_a_dump_releases_the_gil(script, dump):
    """The trace goes to a pipe that only a Python thread drains, so a dump with the GIL stalls."""
    script(f"""
        import json, os, threading, opscope
        from opscope import profiler

        os.mkfifo("pipe")
        pipe = open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb")
        os.set_blocking(pipe.fileno(), True)
        profiler.set_config(filename="pipe", on_full="ring")
        profiler.set_state("run")
        for _ in range(20_000):
            with opscope.scope("span"):
                pass
        lines = []
        reader = threading.Thread(target=lambda: lines.extend(pipe))
        reader.start()
        {dump}
        profiler.set_state("stop")
        profiler.set_config()
        reader.join()
        events = json.loads(b"".join(lines))
        events = events["traceEvents"] if isinstance(events, dict) else events
        assert sum(event["name"] == "span" for event in events) == 20_000
    """)


def test_spawned_workers_that_are_joined_write_their_reports(script):
    source = """
        import multiprocessing, opscope

        @opscope.profile_op
        def work(_):
            pass

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                pool.map(work, range(8))
                pool.close()
                pool.join()
    """
    script(source, OPSCOPE_REPORT="report-{pid}.json")
    reports = [opscope.Report.from_json(it.read_text()) for it in Path().glob("report-*.json")]
    assert sum(reports).row("work")["count"] == 8


def test_a_trace_may_be_begun_and_ended_in_a_running_recording(strict):
    with opscope.profile(dir="live") as p:
        with opscope.scope("before"):
            pass
        opscope.begin_trace("part.json")
        with pytest.raises(RuntimeError, match="already"):
            opscope.begin_trace("other.json")
        with opscope.scope("during"):
            pass
        opscope.end_trace()
        with opscope.scope("after"):
            pass
    assert [it["name"] for it in strict.events("part.json") if it["ph"] == "X"] == ["during"]
    (left,) = Path("live").glob("*.live.json")
    assert len(p.report.rows) == len(json.loads(left.read_text())["rows"]) == 3


def test_a_killed_script_leaves_its_calls_in_the_live_folder(script):
    script("""
        import os, signal, opscope
        with opscope.profile(dir="live") as p:
            if os.fork() == 0:
                with opscope.scope("in_worker"):
                    os.kill(os.getpid(), signal.SIGKILL)
            assert os.wait()[1] == signal.SIGKILL
        assert "1 of its workers died" in p.report.warnings[-1]
    """)
    assert "in_worker" in str(opscope.load("live"))


WORKERS = """
    import multiprocessing, sys
    import opscope

    done = opscope.Counter(opscope.Domain("d"), "done")

    def work(_):
        with opscope.scope("work"), opscope.scope("left_out"):
            done.increment(1)

    def work_in_a_worker_of_its_own():
        child = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(0,))
        child.start()
        child.join()

    def profiled(context, **options):
        made_before = context.Process(target=work_in_a_worker_of_its_own)
        with opscope.profile(filter="-left_out", gpu=False, **options) as p:
            with opscope.scope("main"), context.Pool(2) as pool:
                pool.map(work, range(6))
                pool.close()
                pool.join()
            made_before.start()
            made_before.join()
        print(p.report.to_json())

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        # This starts the fork server, before there is a recording.
        work_in_a_worker_of_its_own()
        profiled(context, dir="live", report="own.json")
        profiled(context, dir="live")
        profiled(context)
        work_in_a_worker_of_its_own()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_profile_with_a_folder_includes_its_workers_however_they_start(script, method):
    def counts(report):
        return {row["name"]: row["count"] for row in report.rows}

    *recorded, without = map(opscope.Report.from_json, script(WORKERS, method).stdout.splitlines())
    for report in [*recorded, opscope.load("own.json")]:
        assert (counts(report), report.warnings) == ({"main": 1, "work": 7}, [])
        assert report.counters[0]["updates"] == 7
    folder = opscope.load("live")
    assert (counts(folder), folder.warnings) == ({"main": 2, "work": 14}, [])
    assert counts(without) == {"main": 1}
    assert "children were not recorded" in without.warnings[0]


def test_a_relative_folder_stays_one_folder_for_programs_that_start_elsewhere(script):
    source = """
        import os, subprocess, sys, opscope
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        child = "import opscope\\nwith opscope.scope('call'): pass"
        exec(child)
        for environment in [None, os.environ.copy()]:
            subprocess.run([sys.executable, "-c", child], env=environment, check=True)
    """
    script(source, OPSCOPE_DIR="live")
    assert opscope.load("live").row("call")["count"] == 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_rank_may_be_set_after_the_start_and_its_workers_are_still_workers(script, method):
    source = """
        import multiprocessing, os, sys, opscope

        def work():
            with opscope.scope("load"):
                pass

        def train(rank):
            os.environ.update(NODE_RANK="0", LOCAL_RANK=str(rank))
            with opscope.scope("step"):
                worker = multiprocessing.get_context("fork").Process(target=work)
                worker.start()
                worker.join()

        if __name__ == "__main__":
            with opscope.profile(dir="live", gpu=False) as p:
                other = multiprocessing.get_context(sys.argv[1]).Process(target=train, args=(1,))
                other.start()
                train(0)
                other.join()
            assert (p.report.row("load")["count"], p.report.warnings) == (2, []), p.report
    """
    script(source, method)
    command = [sys.executable, "-m", "opscope", "report", "live", "-f", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(it["rank"], len(it["rows"])) for it in report["ranks"]] == [(0, 2), (1, 2)]
    assert report["warnings"] == []


def test_a_profile_says_that_it_lacks_workers_from_before_it(script):
    script("""
        import multiprocessing, opscope
        with multiprocessing.get_context("fork").Pool(1), opscope.profile(dir="live") as p:
            pass
        assert any("started before this profile" in it for it in p.report.warnings)
    """)


def test_a_profiles_report_has_its_workers_memory(script):
    source = """
        import os, opscope

        def hold(name, address, size):
            with opscope.scope(name):
                opscope.memory.Pool("cuda:0").allocated(address, size)

        with opscope.profile(dir="live", gpu=False) as p:
            for size in [300, 500]:
                if not (child := os.fork()):
                    hold("worker", 0x1000, size)
                    opscope.dump()
                    os._exit(0)
                os.waitpid(child, 0)
            hold("parent", 0x9000, 70)
        print(p.report.to_json())
    """
    (device,) = json.loads(script(source).stdout)["memory"]["devices"]
    allocated = {it["path"]: it["allocated_bytes"] for it in device["holders"]}
    assert allocated == {"worker": 800, "parent": 70}
    assert (device["live_bytes"], device["peak_bytes"]) == (70, 570)
