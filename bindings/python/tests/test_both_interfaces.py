"""Programs that use both `opscope.profile` and MXNet's `profiler`."""

import json
import os
from pathlib import Path

import opscope
import pytest
from opscope import profiler


def operator(name):
    with opscope.scope(name):
        pass


def run(**keys):
    profiler.set_config(**{"aggregate_stats": True, **keys})
    profiler.set_state("run")


def aggregated():
    return list(json.loads(profiler.dumps(format="json", sort_by="count"))["Time"]["operator"])


def reported(report):
    return sorted(row["name"] for row in report.rows)


def traced(strict, path):
    return [it["name"] for it in strict.events(path) if it["ph"] == "X"]


def test_profile_completes_the_files_of_a_stopped_run(strict):
    run(report="report.json")
    operator("mxnet")
    profiler.set_state("stop")
    with opscope.profile() as p:
        operator("native")
        assert traced(strict, "profile.json") == ["mxnet"]
        assert reported(opscope.Report.from_json(Path("report.json").read_text())) == ["mxnet"]
        assert sorted(aggregated()) == ["mxnet", "native"]
    assert (reported(p.report), aggregated()) == (["native"], ["mxnet"])
    with pytest.raises(RuntimeError, match="no trace to dump"):
        profiler.dump()
    profiler.set_state("run")
    operator("again")
    profiler.dump()
    assert traced(strict, "profile.json") == ["mxnet", "again"]


def test_profile_is_refused_by_a_run_that_is_paused_or_started_again():
    run()
    profiler.pause()
    with pytest.raises(RuntimeError, match="already running"):
        opscope.profile().start()
    profiler.set_state("stop")
    profiler.set_state("run")
    with pytest.raises(RuntimeError, match="already running"):
        opscope.profile().start()
    operator("mxnet")
    assert aggregated() == ["mxnet"]


@pytest.mark.parametrize("aggregate_stats", [True, False])
def test_profile_after_a_final_dump_sets_the_state_to_stop(aggregate_stats):
    run(aggregate_stats=aggregate_stats)
    profiler.dump()
    assert opscope.is_recording() == aggregate_stats
    with opscope.profile():
        pass
    profiler.set_config(filename="second.json")
    assert not opscope.is_recording() and not Path("second.json").exists()


def test_what_is_counted_after_a_final_dump_outlasts_a_profile():
    run()
    profiler.dump()
    operator("counted")
    with opscope.profile():
        operator("native")
    assert aggregated() == ["counted"]


@pytest.mark.parametrize(
    ("options", "error", "is_stopped_run_left"),
    [({"on_full": "sulk"}, ValueError, True), ({"trace": "no/folder/t.json"}, OSError, False)],
)
def test_a_profile_that_fails_to_start(options, error, is_stopped_run_left):
    run()
    operator("mxnet")
    profiler.set_state("stop")
    with pytest.raises(error):
        opscope.profile(**options).start()
    assert opscope.is_recording() == is_stopped_run_left
    assert aggregated() == ["mxnet"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_profile_raises_the_error_of_the_run_that_it_completes():
    os.symlink("/dev/full", "full.json")
    run(report="full.json")
    operator("mxnet")
    profiler.set_state("stop")
    with pytest.raises(OSError, match=r"full\.json"):
        opscope.profile().start()
    assert not opscope.is_recording()
    assert aggregated() == ["mxnet"]


def test_profile_prints_the_warnings_of_the_run_that_it_completes(script):
    done = script("""
        import opscope
        from opscope import profiler

        profiler.set_config(metrics={"absent": "cpu_time"})
        profiler.set_state("run")
        profiler.set_state("stop")
        opscope.profile().start()
    """)
    assert done.stderr.count("\n") == 1 and "absent" in done.stderr


def test_mxnets_calls_steer_a_profile_and_never_finish_it(strict):
    with opscope.profile("native.json") as p:
        operator("first")
        profiler.dump()
        assert traced(strict, "native.json") == ["first"]
        profiler.set_config(filename="unused.json")
        profiler.set_state("stop")
        operator("paused")
        profiler.resume()
        operator("second")
    assert reported(p.report) == ["first", "second"]
    assert os.listdir() == ["native.json"]


def test_a_native_pause_outlasts_new_settings():
    run()
    opscope.pause()
    profiler.set_config(filename="second.json", aggregate_stats=True)
    operator("paused")
    opscope.resume()
    operator("timed")
    assert aggregated() == ["timed"]


def test_a_forked_child_cannot_stop_its_own_recording_through_its_parents_profile(script):
    script("""
        import os, opscope

        parents = opscope.profile().start()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            with opscope.profile() as own:
                assert parents.stop().warnings == ["this recording belongs to the parent process"]
                with opscope.scope("child"):
                    pass
            assert own.report.row("child")["count"] == 1
    """)


def test_a_profile_that_is_collected_is_finished(strict):
    """This is what the end of the interpreter does, and a Ctrl-C in the middle of `start`."""
    opscope.profile("native.json").start()
    operator("native")
    opscope._recording._running.clear()
    assert not opscope.is_recording()
    assert traced(strict, "native.json") == ["native"]
