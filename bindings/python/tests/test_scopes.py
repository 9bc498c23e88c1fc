"""Scopes, the decorator, tags, threads and reports."""

import asyncio
import csv
import inspect
import io
import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import opscope
import pytest
from opscope import memory, profile, profile_op, profiler, scope


@profile_op
def leaf(value=None):
    """Its docstring."""
    return value


def test_scopes_and_functions_form_a_tree(paths, strict):
    @profile_op(name="gemm", domain="blas", args=["n", "mode"], flops=lambda n: 2 * n, bytes=8)
    def matmul(n, mode="fast"):
        return leaf(n)

    with profile("{pid}.json") as p:
        with scope("step", args={"lr": 0.5, "train": True, "shape": (2, 3), "big": 2**70}):
            assert matmul(3) + matmul(n=4) == 7
        assert p.report.row("step")["count"] == 1
    assert paths(p.report) == {"step": 1, "step/gemm": 2, "step/gemm/leaf": 2}
    assert (p.report.row("gemm", "blas")["flops"], p.report.row("gemm")["bytes"]) == (14, 16)
    args = {it["name"]: it.get("args") for it in strict.events(p.trace_path, keep_as="python")}
    assert args["step"] == {"lr": 0.5, "train": True, "shape": "(2, 3)", "big": str(2**70)}
    assert (args["gemm"]["n"], args["gemm"]["mode"]) == (4, "fast")


def test_a_decorated_function_is_still_itself():
    assert (leaf.__name__, leaf.__doc__) == ("leaf", "Its docstring.")
    assert str(inspect.signature(leaf)) == "(value=None)"
    assert leaf(value=3) == 3
    with pytest.raises(ValueError, match="no parameter 'm'"):
        profile_op(args=["m"])(lambda n: n)
    with pytest.raises(TypeError, match="function or a class"):
        profile_op(3)


def test_a_class_has_its_public_methods_timed(paths):
    @profile_op
    class Linear:
        def __call__(self):
            return self._hidden()

        def _hidden(self):
            return self.static() + self.of_class()

        @staticmethod
        def static():
            return 1

        @classmethod
        def of_class(cls):
            return 2

    with profile() as p:
        assert Linear()() == 3
    inner = {f"Linear.__call__/Linear.{name}": 1 for name in ("static", "of_class")}
    assert paths(p.report) == {"Linear.__call__": 1, **inner}


def test_an_exception_closes_scopes_and_restores_tags(paths):
    @profile_op("Bad", custom=True)
    def bad():
        with scope("inner"), memory.tag("lost"):
            raise KeyError

    with profile() as p, memory.tag("model"):
        with pytest.raises(KeyError):
            bad()
        with scope("sqrt"):
            memory.Pool("host").allocated(0x1000, 64)
    counts = {row["name"]: row["count"] for row in p.report.rows}
    assert counts == {"Bad": 1, "Bad::pure_python": 1, "Bad::inner": 1, "sqrt": 1}
    assert [(it["path"], it["tag"], it["live_bytes"]) for it in p.report.memory] == [
        ("sqrt", "model", 64)
    ]


def test_a_broken_argument_does_not_break_the_call(strict):
    class Broken:
        def __str__(self):
            raise ValueError

    with profile("trace.json"), scope("step", args={"it": Broken()}):
        pass
    (span,) = (it for it in strict.events("trace.json") if it["ph"] == "X")
    assert span["args"] == {"it": "<unprintable>"}


def test_bind_carries_the_path_and_the_tag(paths):
    pool = memory.Pool("pinned")

    @profile_op
    def decode(index):
        pool.allocated(0x1000 * (index + 1), 10)
        return index

    with profile() as p, ThreadPoolExecutor(3) as threads:
        with scope("load"), memory.tag("batch"):
            results = threads.map(opscope.bind(decode), range(20))
        assert list(results) == list(range(20))
        threads.submit(leaf).result()
    assert paths(p.report) == {"load": 1, "load/decode": 20, "leaf": 1}
    assert p.report.row("decode")["queued"] == 1
    assert [(it["tag"], it["live_bytes"]) for it in p.report.memory] == [("batch", 200)]
    assert pickle.loads(pickle.dumps(opscope.bind(abs))) is abs


def test_one_scope_object_serves_many_threads(paths):
    shared, barrier = scope("shared"), threading.Barrier(4)

    def work(_):
        with shared:
            barrier.wait()
            leaf()

    with profile() as p, ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert paths(p.report) == {"shared": 4, "shared/leaf": 4}


def test_ending_on_another_thread_is_refused(paths):
    block = scope("mine")
    with profile() as p, block, ThreadPoolExecutor(1) as threads:
        with pytest.raises(RuntimeError, match="another thread"):
            threads.submit(block.__exit__, None, None, None).result()
        leaf()
    assert paths(p.report) == {"mine": 1, "mine/leaf": 1}


def test_threads_have_pythons_names(strict, awkward_names):
    with profile("trace.json"):
        for name in awkward_names:
            thread = threading.Thread(target=leaf, name=name)
            thread.start()
            thread.join()
    events = strict.events("trace.json")
    names = {it["tid"]: it["args"]["name"] for it in events if it["name"] == "thread_name"}
    assert {names[it["tid"]] for it in events if it["ph"] == "X"} == set(awkward_names)


def test_a_pool_grows_without_counting_twice():
    pool = memory.Pool("cuda:2")
    with profile() as p:
        pool.allocated(pool.grow(lambda size: 0x1000, 4096), 1000, 1024)
        assert '"pool:cached","0","2","3072"' in memory.mxnet_csv()
        pool.freed(0x1000)
        assert not memory.name("cuda:2", 0x5000, "unseen")
    assert [(it["live_bytes"], it["at_peak_bytes"]) for it in p.report.memory] == [(0, 1024)]
    with pytest.raises(ValueError, match="cuda:N"):
        memory.Pool("tpu")


def test_options_steer_the_recording(paths):
    with profile(filter="-leaf", schedule=(1, 2, 1), report="report.json", gpu=False) as p:
        for step in range(5):
            with scope(f"step{step}"):
                leaf()
            p.step()
    assert paths(p.report) == {"step1": 1, "step2": 1}
    assert p.report.warnings == []
    assert opscope.Report.from_json(Path("report.json").read_text()).rows == p.report.rows


@pytest.mark.parametrize(
    "options",
    [
        {"on_full": "spill"},
        {"buffer_mb": 0},
        {"min_duration": -1},
        {"schedule": (1, 2)},
        {"overhead": 1},
        {"overhead": "1 percent"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        profile(**options).start()


@pytest.mark.parametrize("budget", [0.0005, "0.05%"])
def test_a_budget_counts_every_call_and_times_few(budget):
    with profile(overhead=budget) as p:
        for _ in range(200_000):
            leaf()
    row = p.report.row("leaf")
    assert row["count"] == 200_000
    assert row["estimate"]["untimed"] > 0


def test_a_failed_output_leaves_the_report():
    p = profile(report="report.json")
    Path("report.json").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"report\.json"), p:
        leaf()
    assert p.report.row("leaf")["count"] == 1


def test_a_report_prints_sorts_merges_and_gives_flat_rows():
    with profile() as p:
        with scope("slow", flops=10):
            time.sleep(0.01)
        first = opscope.take_report()
        for _ in range(3):
            leaf()
        opscope.Counter(opscope.Domain("d"), "tokens", 7)
    report = first + pickle.loads(pickle.dumps(p.report))
    assert [row["name"] for row in report.sorted("count").rows] == ["leaf", "slow"]
    slow, quick = report.sorted("count", ascending=True).rows
    assert list(slow) == list(quick) and (slow["flops"], quick["flops"]) == (10, None)
    assert not any(isinstance(value, list | dict) for value in slow.values())
    assert [it["last"] for it in report.counters if it["name"] == "tokens"] == [7]
    assert all("slow" in text for text in (str(report), report.tree(), report.to_csv()))
    with pytest.raises(KeyError):
        report.row("missing")


def test_any_text_stays_text(strict, awkward_names):
    given = [*awkward_names, "nul\0here", "right\u200fto left", "lone \udcff"]
    profiler.set_config(aggregate_stats=True)
    profiler.set_state("run")
    for index, name in enumerate(given, 1):
        short = name[:255]
        domain = profiler.Domain(short)
        with memory.tag(name), scope(name, domain=short, args={short: name, "x": float("nan")}):
            memory.Pool("host").allocated(0x1000 * index, 8)
            domain.new_marker(name).mark()
    counter = profiler.Counter(profiler.Domain("d"), "loss", float("inf"))
    counter.set_value(float("nan"))
    report, stats = opscope.report(), strict.loads(profiler.dumps(format="json"))["Time"]
    table = profiler.dumps()
    profiler.dump()

    events = strict.events("profile.json", keep_as="python-text")
    assert rb'\\"' not in Path("profile.json").read_bytes(), "Perfetto misreads that"
    spans = [it for it in events if it["ph"] == "X"]
    names = [it["name"] for it in spans]
    assert names[:-1] == given[:-1] and names[-1].startswith("lone \ufffd")
    assert all(it["args"][it["cat"]] == it["name"] for it in spans)
    assert [it["name"] for it in events if it["ph"] == "i" and "marker" in it["cat"]] == names
    assert {it["tag"] for it in report.memory} == set(names)
    assert all(stats[name[:255]][name]["Count"] == 1 for name in names)
    assert stats["d"]["loss"]["Total"] is None
    assert not any(control in table + str(report) for control in "\0\x1b\u200f")
    assert '"quoted"' in next(
        row
        for row in csv.reader(io.StringIO(report.to_csv().replace("\0", "")))
        if "quot" in str(row)
    )


def test_a_batch_counts_once_under_its_first_ticket():
    with opscope.profile(gpu=False) as profile:
        tickets = []
        for name in ["first", "second"]:
            with opscope.scope(name):
                tickets.append(opscope.Ticket())
        with opscope.Ticket.enter_all(tickets), opscope.scope("forward"):
            pass
        with tickets[1].enter(), opscope.scope("alone"):
            pass
    paths = json.loads(profile.report.to_json())["paths"]
    under = {it["name"]: paths[it["parent"]]["name"] for it in paths if it["parent"] is not None}
    assert under == {"forward": "first", "alone": "second"}
    assert [it["count"] for it in paths] == [1, 1, 1, 1]


def test_an_open_scope_or_coroutine_takes_late_details():
    @opscope.profile_op(flops=1)
    async def generate():
        for _ in range(3):
            with opscope.scope("token"):
                opscope.amend("answer", flops=10)
            await asyncio.sleep(0)

    answer = opscope.profile_op(name="answer", flops=5)(generate)
    with opscope.profile(gpu=False) as recording:
        asyncio.run(answer())
        opscope.amend("absent", args={"tokens": 3})
    assert recording.report.row("answer")["flops"] == 35
    assert "`amend` found no scope named `absent`" in str(recording.report)
