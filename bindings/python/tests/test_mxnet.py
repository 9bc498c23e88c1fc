"""The cases of MXNet's own profiler tests, with a few Python functions for its operators."""

import csv
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import opscope
import pytest
from opscope import profiler


def operator(name, seconds=0):
    with opscope.scope(name):
        time.sleep(seconds)


def run(**keys):
    profiler.set_config(profile_all=True, aggregate_stats=True, **keys)
    profiler.set_state("run")


def times(**options):
    return json.loads(profiler.dumps(format="json", **options))["Time"]


def counts(**options):
    sections = times(**options).items()
    return {(cat, name): row["Count"] for cat, rows in sections for name, row in rows.items()}


def test_only_the_chosen_iterations_are_recorded(strict):
    profiler.set_config(filename="some.json")
    for iteration in range(5):
        if iteration in (2, 4):
            profiler.set_state("run" if iteration == 2 else "stop")
        operator(f"dot{iteration}")
    profiler.dump(True)
    assert "traceEvents" in json.loads(Path("some.json").read_text())
    assert [it["name"] for it in strict.events("some.json") if it["ph"] == "X"] == ["dot2", "dot3"]
    assert profiler.dumps() == ""


def test_tasks_frames_and_events_bracket_work(strict):
    run()
    domain = profiler.Domain(name="Dom")
    objects = [domain.new_task("t"), profiler.Frame(domain, "f"), profiler.Event("e")]
    for timed in objects:
        timed.start()
        time.sleep(0.01)
        timed.stop()
    profiler.set_state("stop")
    profiler.dump()
    assert [str(it) for it in (domain, *objects)] == ["Dom", "t", "f", "e"]
    expected = [("Dom", "t"), ("Dom,frame", "f"), ("event", "e")]
    assert counts() == dict.fromkeys(expected, 1)
    assert all(times()[category][name]["Total"] > 9 for category, name in expected)
    events = strict.events("profile.json", keep_as="python-mxnet")
    assert [(it["cat"], it["name"]) for it in events if it["ph"] == "b"] == expected


def test_pause_leaves_a_task_out():
    run()
    profiler.pause()
    profiler.pause()
    with profiler.Task(profiler.Domain("Dom"), "left out"):
        pass
    profiler.resume()
    with profiler.Event("kept"):
        pass
    assert counts() == {("event", "kept"): 1}


def test_resume_starts_nothing():
    profiler.resume()
    assert not opscope.is_recording() and not os.listdir()


def test_a_counter_takes_every_adjustment():
    run()
    counter = profiler.Counter(profiler.Domain("Dom"), "adjusted")
    counter.set_value(5)
    for index in range(100_000):
        if index < 60_000:
            counter += 1
        else:
            counter -= 1
    assert counter.value == 20_005
    row = {"Count": 100_001, "Total": 20.0, "Min": 0.005, "Max": 60.01, "Avg": 30}
    assert times()["Dom"]["adjusted"] == pytest.approx(row, rel=1e-3)


def test_a_counter_has_64_bits_and_a_sign():
    counter = profiler.Domain("Dom").new_counter("wide", 2**33 + 5)
    assert counter.value == 2**33 + 5
    counter.set_value(0)
    counter.decrement()
    with pytest.raises(OverflowError):
        counter += 2**63
    with pytest.raises(TypeError):
        counter.increment("1")
    assert counter.value == -1


def test_continuous_dumps_only_add(strict):
    run(continuous_dump=True)
    marker, sizes = profiler.Domain("Dom").new_marker("moment"), []
    for done, scope in enumerate(["global", "process", "thread", "task", "marker"], 1):
        marker.mark(scope)
        profiler.dump(False)
        marks = [it["s"] for it in strict.events("profile.json") if it["name"] == "moment"]
        assert marks == list("gptpp"[:done])
        sizes.append(os.path.getsize("profile.json"))
    assert sizes == sorted(set(sizes))
    assert times() == {"Dom,instant_marker": {}}


def test_the_table_has_mxnets_layout():
    run()
    counter = profiler.Counter(profiler.Domain("Dom"), "ctr", 5000)
    counter += 3000
    counter -= 1000
    opscope.memory.Pool("host").allocated(0x1000, 5000)
    lines = profiler.dumps().split("\n")
    assert lines[:2] == ["", "Profile Statistics:"]
    assert lines[3:5] == ["Device Storage", "=" * 17]
    assert lines[9:11] == ["Dom", "=" * 17]

    def cells(line):
        assert (len(line) - 24) % 17 == 0
        return [
            line[:25].rstrip(),
            *(line[at : at + 16].lstrip() for at in range(25, len(line), 17)),
        ]

    memory = [f"{it} Use  (kB)" for it in ("Min", "Max", "Avg")]
    assert cells(lines[5]) == ["Name", "Total Count", *memory]
    assert cells(lines[7]) == ["Memory: cpu/0", "1", "0.0000", "5.0000", "2.5000"]
    headers = ["Name", "Total Count", *(f"{it}Time (ms)" for it in ("", "Min ", "Max ", "Avg "))]
    assert cells(lines[11]) == headers
    assert cells(lines[12]) == ["-" * len(header) for header in headers]
    assert cells(lines[13]) == ["ctr", "3", "7.0000", "5.0000", "8.0000", "1.5000"]


def test_the_json_has_mxnets_layout_and_counts_each_call_once(strict):
    run()
    for name in ("sqrt", "_plus_scalar", "_plus_scalar"):
        operator(name)
    opscope.memory.Pool("cuda:0").allocated(0x1000, 123_456)
    stats = strict.loads(profiler.dumps(format="json"))
    assert list(stats) == ["Time", "Memory", "Unit"]
    assert stats["Unit"] == {"Time": "ms", "Memory": "kB"}
    assert list(stats["Time"]["operator"]["sqrt"]) == ["Count", "Total", "Min", "Max", "Avg"]
    memory = {"Count": 1, "Min": 0, "Max": 123.5, "Avg": 61.73}
    assert stats["Memory"] == {"Device Storage": {"Memory: gpu/0": memory}}
    assert counts(reset=True) == {("operator", "sqrt"): 1, ("operator", "_plus_scalar"): 2}
    assert json.loads(profiler.dumps(format="json")) == stats | {"Time": {}, "Memory": {}}


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("key", ["total", "avg", "min", "max", "count"])
def test_sorting(key, ascending):
    run()
    for name, seconds in [("b", 0.003), ("a", 0), ("a", 0.002), ("c", 0), ("c", 0), ("c", 0)]:
        operator(name, seconds)
    rows = times(sort_by=key, ascending=ascending)["operator"]
    figures = [row[key.title()] for row in rows.values()]
    assert len(set(figures)) > 1 and figures == sorted(figures, reverse=not ascending)
    table = profiler.dumps(sort_by=key, ascending=ascending)
    assert [line[0] for line in table.split("\n")[7:10]] == list(rows)


@pytest.mark.parametrize("threaded", [False, True])
def test_custom_operators(threaded):
    def push(name):
        if threaded:
            with ThreadPoolExecutor(1) as pool, opscope.waiting():
                pool.submit(opscope.bind(operator), name, 0.05).result()
        else:
            operator(name, 0.05)

    @opscope.profile_op(custom=True)
    class MySigmoid:
        def forward(self):
            push("_zeros")

        def backward(self):
            pass

    run()
    MySigmoid().forward()
    MySigmoid().backward()
    for name in ("MyAdd1", "MyAdd2"):
        with opscope.scope(name, custom=True):
            push("_plus_scalar")
    rows = times()["Custom Operator"]
    operators = ["MySigmoid", "_backward_MySigmoid", "MyAdd1", "MyAdd2"]
    inner = ["MySigmoid::_zeros", "MyAdd1::_plus_scalar", "MyAdd2::_plus_scalar"]
    expected = [*operators, *(f"{it}::pure_python" for it in operators), *inner]
    assert counts() == {("Custom Operator", name): 1 for name in expected}
    assert rows["MySigmoid"]["Total"] - rows["MySigmoid::pure_python"]["Total"] > 49


def test_scopes_name_gpu_memory():
    run(gpu_memory_profile_filename_prefix="blocks")
    pool = opscope.memory.Pool("cuda:0")
    with profiler.scope("tensordot") as outer:
        pool.allocated(0x1000, 4 * 100, 4096)
        assert opscope.memory.name("cuda:0", 0x1000, "in_arg:A")
        with pytest.raises(KeyError), profiler.scope("init:", append_mode=False) as replaced:
            with opscope.scope("_random_uniform"):
                pool.allocated(0x2000, 4 * 50, 4096, reused=True)
            raise KeyError
        with profiler.scope("inner") as inner, opscope.scope("dot"):
            pool.allocated(0x3000, 4, 4096)
    with profiler.scope() as unknown, profiler.scope("top") as top:
        pass
    assert [outer, replaced, inner] == ["tensordot:", "init:", "tensordot:inner:"]
    assert [unknown, top] == ["<unk>:", "top:"]
    profiler.set_state("stop")
    profiler.dump()
    assert list(csv.reader(Path(f"blocks-pid_{os.getpid()}.csv").read_text().splitlines()))[:4] == [
        ["Attribute Name", "Requested Size", "Device", "Actual Size", "Reuse?"],
        ["init:_random_uniform", "200", "0", "4096", "1"],
        ["tensordot:in_arg:A", "400", "0", "4096", "0"],
        ["tensordot:inner:dot", "4", "0", "4096", "0"],
    ]


@pytest.mark.parametrize(
    ("continuous", "append", "kept"),
    [(True, False, "ab"), (False, False, "b"), (False, True, "ab")],
)
def test_a_second_recording_is_valid_json(strict, continuous, append, kept):
    profiler.set_config(aggregate_stats=True)
    profiler.set_continuous_dump(continuous, 0.5)
    profiler.set_append_mode(append)
    for name in "ab":
        profiler.set_state("run")
        operator(name)
        operator("both")
        profiler.dumps()
        profiler.dump()
    spans = [it["name"] for it in strict.events("profile.json") if it["ph"] == "X"]
    assert "".join(spans[::2]) == kept
    assert counts() == {("operator", "a"): 1, ("operator", "b"): 1, ("operator", "both"): 2}
    with pytest.raises(RuntimeError, match="no trace to dump"):
        profiler.dump()


@pytest.mark.parametrize(
    ("continuous", "files"),
    [(True, ["a.opscope", "a.run2.opscope", "a.run3.opscope"]), (False, ["a.opscope"])],
)
def test_later_runs_never_extend_a_native_trace(script, continuous, files):
    done = script(f"""
        from pathlib import Path
        from opscope import profiler

        profiler.set_config(filename="a.opscope", continuous_dump={continuous})
        versions = set()
        for _ in range(3):
            profiler.set_state("run")
            profiler.dump()
            versions.add(Path("a.opscope").read_bytes())
        print(len(versions))
    """)
    assert sorted(it.name for it in Path().glob("*.opscope")) == files
    assert int(done.stdout) == (1 if continuous else 3)
    assert done.stderr.count("cannot be extended") == int(continuous)


def test_new_settings_in_mid_run(strict):
    run(filename="first.json")
    operator("a")
    profiler.pause()
    profiler.set_config(filename=Path("second.json"), aggregate_stats=True)
    operator("paused")
    profiler.resume()
    operator("b")
    profiler.dump()
    operator("after the final dump")
    for path, name in [("first.json", "a"), ("second.json", "b")]:
        assert [it["name"] for it in strict.events(path) if it["ph"] == "X"] == [name]
    assert set(times()["operator"]) == {"a", "b", "after the final dump"}
    profiler.set_config()
    profiler.set_config(aggregate_stats=True)
    assert times() == {}


def test_a_task_may_be_re_entered_and_shared():
    run()
    task = profiler.Task(profiler.Domain("Dom"), "shared")
    with pytest.raises(RuntimeError, match="not been started"):
        task.stop()
    with task, task, ThreadPoolExecutor(2) as pool:
        pool.submit(task.start).result()
        pool.submit(task.stop).result()
    assert counts() == {("Dom", "shared"): 3}


def test_the_flat_and_the_deprecated_functions(strict):
    with pytest.warns(UserWarning, match="deprecated"):
        profiler.profiler_set_config("all", "old.json")
        profiler.profiler_set_state("run")
    domain = profiler.create_domain("Dom")
    made = {
        "task": profiler.create_task(domain, "task"),
        "frame": profiler.create_frame(domain, "frame"),
        "event": profiler.create_event("event"),
    }
    for steer in (profiler.tune_pause, profiler.tune_resume):
        steer()
        for kind, handle in made.items():
            getattr(profiler, f"{kind}_start")(handle)
            getattr(profiler, f"{kind}_stop")(handle)
    counter = profiler.create_counter(domain, "flat", 1)
    profiler.set_counter(counter, 10)
    profiler.increment_counter(counter, 5)
    profiler.decrement_counter(counter, 2)
    profiler.set_instant_marker(domain, "moment", "thread")
    for kind, handle in {**made, "counter": counter, "domain": domain}.items():
        getattr(profiler, f"destroy_{kind}")(handle)
    with pytest.warns(UserWarning, match="deprecated"):
        profiler.dump_profile()
    events = strict.events("old.json")
    assert [it["name"] for it in events if it["ph"] in "bi"] == [*made, "moment"]
    assert [it["args"]["Dom"] for it in events if it["name"] == "flat"][-4:] == [1, 10, 15, 13]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: profiler.set_config(profile_everything=True), "profile_everything.*profile_all"),
        (lambda: profiler.set_config(profile_process="server"), "no parameter server"),
        (lambda: profiler.set_config(aggregate_stats="maybe"), "aggregate_stats"),
        (lambda: profiler.set_config(dump_period=0), "dump_period"),
        (lambda: profiler.set_config(filename=""), "filename"),
        (lambda: profiler.set_continuous_dump(True, float("nan")), "dump_period"),
        (lambda: profiler.set_state("go"), "run, stop"),
        (lambda: profiler.set_state("stop", "server"), "no parameter server"),
        (lambda: profiler.pause("server"), "no parameter server"),
        (lambda: profiler.dump(True, "server"), "no parameter server"),
        (lambda: profiler.dumps(True, format="xml"), "table, json"),
        (lambda: profiler.dumps(True, sort_by="name"), "total, avg"),
        (lambda: profiler.Domain(""), "not empty"),
        (lambda: profiler.Domain("d").new_marker("m").mark("galaxy"), "marker scope"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(call, words):
    run()
    operator("kept")
    with pytest.raises(ValueError, match=words):
        call()
    operator("kept")
    assert counts() == {("operator", "kept"): 2}


def test_an_unwritable_path_is_an_error():
    with pytest.raises(FileNotFoundError, match="no/folder"):
        run(filename="no/folder/profile.json")


def test_it_takes_turns_with_profile():
    run()
    operator("mxnet")
    with pytest.raises(RuntimeError, match="already running"):
        opscope.profile().start()
    profiler.set_state("stop")
    with opscope.profile() as p:
        operator("own")
        with pytest.raises(RuntimeError, match="already running"):
            profiler.set_state("run")
    assert [row["name"] for row in p.report.rows] == ["own"]
    assert counts() == {("operator", "mxnet"): 1}


def test_autostart_and_exit_write_a_trace_quietly(script, strict):
    source = """
        from opscope import profiler
        with profiler.Event("whole"):
            profiler.dumps()
    """
    assert script(source, MXNET_PROFILER_AUTOSTART="1").stderr == ""
    assert [it["name"] for it in strict.events("profile.json") if it["ph"] == "b"] == ["whole"]


def test_warnings_go_to_stderr_once_and_not_into_the_layouts(script):
    done = script("""
        from opscope import profiler
        profiler.set_config(aggregate_stats=True, metrics={"absent": "cpu_time"})
        profiler.set_state("run")
        profiler.Counter(profiler.Domain("Dom"), "counted", 1)
        profiler.dumps()
        print(profiler.dumps(format="json"))
    """)
    assert list(json.loads(done.stdout)["Time"]) == ["Dom"]
    assert done.stderr.count("\n") == 1 and "absent" in done.stderr


def reported(path):
    rows = opscope.Report.from_json(Path(path).read_text()).rows
    return {row["name"]: row["count"] for row in rows}


def test_counting_on_after_a_final_dump_leaves_the_report_file():
    run(report="report.json")
    operator("before")
    profiler.dump()
    operator("after")
    assert counts() == {("operator", "before"): 1, ("operator", "after"): 1}
    profiler.set_state("stop")
    profiler.set_config()
    assert reported("report.json") == {"before": 1}


@pytest.mark.parametrize("continuous", [True, False])
def test_each_run_that_the_trace_keeps_has_a_report(script, continuous):
    source = f"""
        import opscope
        from opscope import profiler

        profiler.set_config(report="report.json", continuous_dump={continuous})
        for _ in range(3):
            profiler.set_state("run")
            with opscope.scope("step"):
                pass
            profiler.dump()
    """
    assert script(source).stderr.count("NAME.runN.EXTENSION") == int(continuous)
    later = ["report.run2.json", "report.run3.json"] if continuous else []
    assert sorted(map(str, Path().glob("report*"))) == ["report.json", *later]
    for name in ["report.json", *later]:
        assert reported(name) == {"step": 1}


def test_the_defaults_hold_without_set_config(script, strict):
    script("""
        import opscope
        from opscope import profiler

        for name in "ab":
            profiler.set_state("run")
            with opscope.scope(name):
                pass
            profiler.dump()
    """)
    assert [it["name"] for it in strict.events("profile.json") if it["ph"] == "X"] == ["a", "b"]


def test_a_reset_reaches_an_enclosing_profile():
    with opscope.profile(gpu=False) as p:
        operator("before")
        assert counts(reset=True) == {("operator", "before"): 1}
        operator("after")
    assert [row["name"] for row in p.report.rows] == ["after"]


def test_a_task_that_is_collected_stops():
    run()
    profiler.Domain("Dom").new_task("dropped").start()
    assert counts() == {("Dom", "dropped"): 1}


def test_a_dump_raises_when_its_finish_fails(script):
    source = """
        import os, shutil
        import opscope
        from opscope import profiler
        os.mkdir("out")
        profiler.set_config(filename="out/trace.json")
        profiler.set_state("run")
        with opscope.scope("work"):
            shutil.rmtree("out")
        try:
            profiler.dump()
        except OSError as error:
            print(error)
    """
    assert "out/trace.json" in script(source).stdout
