"""Builds C and C++ programs against the installed library, and checks what they record."""

import csv
import functools
import json
import math
import os
import shutil
import subprocess
from pathlib import Path

import opscope
import pytest

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow"]
LAYERS_OUTPUT = f"{functools.reduce(lambda x, _: math.tanh(x), range(6), 1.0):.4f}\n"


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run(HERE.parent / "install", prefix, "--profile", "dev", "--features", "as-wheel")

    def flags(*options):
        return run("pkg-config", *options, "opscope", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")

    def build(source, *options, library="shared"):
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++11"]
        libraries = {
            "shared": f"{flags('--libs')} -Wl,-rpath,{prefix}/lib",
            "static": flags("--libs", "--static").replace("-lopscope", "-l:libopscope.a"),
            None: "",
        }[library]
        arguments = f"{flags('--cflags')} {libraries} -pthread -o program".split()
        run(*compiler, *WARNINGS, *options, source, *arguments)
        return "./program"

    yield build
    shutil.rmtree(prefix)


def counts(report):
    return {row["name"]: row["count"] for row in report["rows"]}


@pytest.mark.parametrize("library", ["shared", "static"])
def test_the_c_example(build, strict, library):
    program = build(EXAMPLES / "pipeline.c", library=library)
    assert ("libopscope" in run("ldd", program)) == (library == "shared")
    table = run(program)
    assert "batch" in table and "in_flight" in table
    events = strict.events("trace.json", keep_as=f"c-{library}")
    sums = [it for it in events if it["ph"] == "X" and it["name"] == "sum"]
    assert [(it["args"]["length"], it["args"]["op.bytes"]) for it in sums] == [(100000, 800000)] * 5
    assert sum(it["ph"] == "s" for it in events) == 5


def test_the_cpp_example(build, strict):
    assert run(build(EXAMPLES / "layers.cpp"), OPSCOPE_REPORT="report.json") == LAYERS_OUTPUT
    report = strict.loads(Path("report.json").read_text())
    custom = {"Neuron": 6, "Neuron::body": 6, "Neuron::dot": 6}
    assert counts(report) == {"step": 3, "first": 3, "second": 3, "dot": 1, **custom}
    assert "open" not in report


def test_the_cpp_macros_compile_out(build):
    program = build(EXAMPLES / "layers.cpp", "-DOPSCOPE_OFF", library=None)
    assert run(program, OPSCOPE_REPORT="report.json") == LAYERS_OUTPUT
    assert b"opscope" not in Path(program).read_bytes()


def test_mxnets_names(build, strict):
    stats = strict.loads(run(build(HERE / "mxnet.c")))
    times = stats["Time"]
    assert list(times) == ["Dom", "Dom,frame", "Dom,instant_marker", "event"]
    for category, name in [("Dom", "task"), ("Dom,frame", "frame"), ("event", "event")]:
        assert times[category][name]["Count"] == 1
    assert times["Dom"]["ctr"] == {"Count": 3, "Total": 7, "Min": 5, "Max": 8, "Avg": 1.5}
    assert stats["Memory"]["Device Storage"]["Memory: gpu/0"]["Max"] == 8.192
    assert [it["s"] for it in strict.events("mx.json") if it["name"] == "moment"] == ["g"]
    (blocks,) = Path().glob("gpu_memory_profile-pid_*.csv")
    assert list(csv.reader(blocks.read_text().splitlines()))[1:3] == [
        ["<unk>:unknown", "8", "0", "4096", "0"],
        ["net:in_arg:weight", "400", "0", "4096", "1"],
    ]


def with_memory_checked(build, source):
    if shutil.which("valgrind"):
        leaks = ["--leak-check=full", "--errors-for-leak-kinds=definite"]
        return ["valgrind", "-q", "--error-exitcode=9", *leaks, build(source)]
    return [build(source, "-fsanitize=address,undefined")]


@pytest.mark.parametrize("is_mxnet", [True, False])
def test_destructors_and_exit_handlers_may_call(build, strict, is_mxnet):
    command = with_memory_checked(build, HERE / "endings.cpp")
    printed = run(*command, "mxnet") if is_mxnet else run(*command, OPSCOPE_REPORT="report.json")
    report, first, second, after_reset, _ = strict.loads(printed)
    for it in (report, strict.loads(Path("report.json").read_text())):
        paths = {
            row["path"]: row["count"] for row in opscope.Report.from_json(json.dumps(it)).paths
        }
        assert paths == {"work": 2, "outer": 3, "outer/inner": 3}
    assert first == second
    assert {name: row["Count"] for name, row in first["Time"]["operator"].items()} == counts(report)
    assert not after_reset or after_reset["Time"] == {}


def test_the_report_is_the_last_recordings(build, strict):
    reports = strict.loads(run(build(HERE / "reports.c")))
    assert [counts(report) for report in reports] == [{"own": 1}, {"mxnet": 1}]


def test_each_interface_finishes_only_its_own_recording(build, strict):
    run(build(HERE / "both_interfaces.c", "-D_POSIX_C_SOURCE=200809L"))
    assert [it["name"] for it in strict.events("profile.json") if it["ph"] == "X"] == ["by_mxnet"]


def test_a_forked_child_may_use_handles_that_were_in_use(build):
    assert run(build(HERE / "forks.c", "-D_XOPEN_SOURCE=700")) == ""


def test_misuse_is_an_error_and_harms_no_memory(build, strict):
    report = strict.loads(run(*with_memory_checked(build, HERE / "misuse.c")))
    assert counts(report) == {"outer": 1, "inner": 1, "task": 1, "churn": 2000}
    assert [it["last"] for it in report["counters"]] == [2000]
    (device,) = report["memory"]["devices"]
    assert (device["device"], device["live_bytes"], device["pooled_bytes"]) == (
        "cuda:1",
        1024,
        3072,
    )
    assert report["memory"]["failed_allocations"] == 1


def test_any_text_stays_text(build, strict, awkward_names):
    stats = strict.loads(run(build(HERE / "text.c"), *awkward_names, b"bad \xff\xc3"))
    names = [*awkward_names, "bad \ufffd\ufffd"]
    events = strict.events(os.fsdecode(b"\xff.json"), keep_as="c-text")
    spans = [it for it in events if it["ph"] == "X"]
    assert [(it["name"], it["cat"], it["args"]["n"]) for it in spans] == [
        (n, n[:255], 3) for n in names
    ]
    assert all(it["args"][it["cat"]] == it["name"] for it in spans)
    marks = [it["name"] for it in events if it["ph"] == "i" and "marker" in it["cat"]]
    assert sorted(marks) == sorted([*names, "named"])
    assert '"t\\\n\ufffd' in [it["args"]["name"] for it in events if it["name"] == "thread_name"]
    assert all(stats["Time"][name[:255]][name]["Count"] == 1 for name in names)
    assert stats["Time"]["d"]["loss"]["Total"] is None
    report = strict.loads(Path("report.json").read_text(encoding="utf-8"))
    assert {it["tag"] for it in report["memory"]["devices"][0]["holders"]} == set(names)
