"""Builds C and C++ programs against the installed library, and checks what they record."""

import csv
import functools
import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import manual
import opscope
import pytest

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
STAND_IN = HERE.parents[2] / "tests/gpu"
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow"]
LAYERS_OUTPUT = f"{functools.reduce(lambda x, _: math.tanh(x), range(6), 1.0):.4f}\n"


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was then moved."""
    folder = tmp_path_factory.mktemp("prefix")
    run(HERE.parent / "install", folder / "first", "--profile", "dev", "--features", "as-wheel")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def build(prefix):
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

    return build


def counts(report):
    return {row["name"]: row["count"] for row in report["rows"]}


def path_counts(report):
    return {it["path"]: it["count"] for it in opscope.Report.from_json(json.dumps(report)).paths}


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


def test_the_cpp_example_of_a_queue(build, strict):
    assert run(build(EXAMPLES / "queue.cpp"), OPSCOPE_REPORT="report.json") == "5000000\n"
    report = strict.loads(Path("report.json").read_text())
    assert path_counts(report) == {"step": 5, "step/sum": 5}
    assert [(it["name"], it["last"], it["max"]) for it in report["counters"]] == [("depth", 0, 1)]


def test_work_arguments_and_counters_in_cpp(build, strict):
    command = with_memory_checked(build, HERE / "details.cpp")
    assert run(*command, OPSCOPE_TRACE="trace.json", OPSCOPE_REPORT="report.json") == "5\n"
    report = strict.loads(Path("report.json").read_text())
    assert path_counts(report) == {"gemm": 2, "gemm/inner": 2, "after": 1, "MUL_MAT": 1, "ADD": 1}
    work = {it["name"]: (it["domain"], it.get("flops"), it.get("bytes")) for it in report["rows"]}
    assert (work["gemm"], work["inner"]) == (("blas", 3000, 128), ("default", 14, None))
    events = strict.events("trace.json")
    large = {"exact": 2**53 - 1, "hash": str(2**64 - 1), "offset": str(-(2**53) - 1)}
    assert work["MUL_MAT"] == ("ggml", 7, None)
    assert [it["args"] for it in events if it["name"] == "ADD"] == [{**large, "op.flops": 3}]
    constant = {"zero": 0, "alpha": 0.5, "layout": "row", "op.bytes": 64}
    assert [it["args"] for it in events if it["name"] == "gemm"] == [
        {"m": m, "shape": str(m) + "x" * 40, "op.flops": 1000 * m, **constant} for m in (1, 2)
    ]
    assert [(it["cat"], it["name"], *it["args"].values()) for it in events if it["ph"] == "C"] == [
        *[("queue", "depth", value) for value in (5, 8, 7)],
        *[("default", "loss", value) for value in (0.25, 1.75)],
        ("default", "large", 2**63 - 2),
    ]


def test_a_batch_counts_once_and_uses_its_tickets_up(build, strict):
    run(build(HERE / "batch.c"), OPSCOPE_REPORT="report.json")
    report = strict.loads(Path("report.json").read_text())
    assert path_counts(report) == {"first": 1, "first/forward": 1, "second": 1}
    flops = {row["name"]: row["flops"] for row in report["rows"] if "flops" in row}
    assert flops == {"forward": 64}


def test_tickets_and_waits_in_cpp(build, strict):
    run(*with_memory_checked(build, HERE / "tickets.cpp"), OPSCOPE_REPORT="report.json")
    report = strict.loads(Path("report.json").read_text())
    assert path_counts(report) == {
        "Cancelled": 1,
        "Cancelled/Cancelled::body": 1,
        "push": 1,
        "push/job": 2,
        "under_a_used_ticket": 1,
        "blocked": 1,
    }
    assert "open" not in report
    rows = {row["name"]: row for row in report["rows"]}
    # The program's sleeps, less a twentieth for the difference between the clocks.
    assert rows["job"]["queue"]["dependency_wait_ns"] > 2 * 20e6 * 0.95
    assert rows["job"]["queue"]["worker_wait_ns"] > 2 * 10e6 * 0.95
    assert rows["blocked"]["waited_ns"] > 30e6 * 0.95


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        (HERE / "details.cpp", "0\n"),
        (HERE / "tickets.cpp", ""),
        (EXAMPLES / "queue.cpp", "5000000\n"),
    ],
    ids=["details", "tickets", "queue"],
)
def test_work_counters_waits_and_tickets_compile_out(build, source, printed):
    program = build(source, "-DOPSCOPE_OFF", library=None)
    assert run(program, OPSCOPE_REPORT="report.json") == printed
    assert b"opscope_" not in Path(program).read_bytes()


@pytest.mark.parametrize("switch", ["-UOPSCOPE_OFF", "-DOPSCOPE_OFF"])
def test_the_cpp_macros_check_types(prefix, switch):
    def compiles(statement):
        parameters = "const char *text, opscope::Ticket &ticket, const opscope::Ticket &constant"
        source = f"#include <opscope.hpp>\nvoid f({parameters}) {{ {statement}; }}"
        command = [
            "c++",
            "-std=c++11",
            "-fsyntax-only",
            switch,
            f"-I{prefix}/include",
            "-xc++",
            "-",
        ]
        return subprocess.run(command, input=source.encode(), capture_output=True).returncode == 0

    for statement, right, wrong in [
        ('OPSCOPE_SCOPE_WITH("d", {}, opscope::flops(1))', '"n"', "text"),
        ('OPSCOPE_SCOPE_WITH("d", "n", {})', "opscope::bytes(1)", "1"),
        ('OPSCOPE_SCOPE_WITH("d", "n", opscope::flops({}))', "1", "text"),
        ('OPSCOPE_SCOPE_WITH("d", "n", opscope::argument("k", {}))', "text", "&ticket"),
        ('OPSCOPE_COUNTER_SET("d", "n", {})', "1", "text"),
        ('OPSCOPE_COUNTER_ADD({}, "n", 1)', '"d"', "text"),
        ("OPSCOPE_TICKET_ENTER({})", "ticket", "constant"),
    ]:
        assert compiles(statement.format(right)), statement
        assert not compiles(statement.format(wrong)), statement


def dynamic_names(file, kind):
    """The names of opscope's library in an ELF file's entries of this kind."""
    return re.findall(rf"\({kind}\).*\[(.*opscope.*)\]", run("readelf", "--dynamic", file))


def test_the_installed_library_has_a_soname(prefix, build):
    assert dynamic_names(prefix / "lib/libopscope.so", "SONAME") == ["libopscope.so.0"]
    assert dynamic_names(build(HERE / "reports.c"), "NEEDED") == ["libopscope.so.0"]


def test_a_program_linked_in_cargos_folder_runs_with_either_library(prefix, build, strict):
    manifest = f"--manifest-path={HERE.parent}/Cargo.toml"
    metadata = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", manifest))
    cargo_folder = f"{metadata['target_directory']}/debug"

    def check(name):
        program = build(HERE / "reports.c", *linking, library=None)
        assert dynamic_names(program, "NEEDED") == [name]
        for folder in (cargo_folder, f"{prefix}/lib"):
            assert f"{folder}/{name} " in run("ldd", program, LD_LIBRARY_PATH=folder)
            reports = strict.loads(run(program, LD_LIBRARY_PATH=folder))
            assert [counts(report) for report in reports] == [{"own": 1}, {"mxnet": 1}]

    linking = ["-Wl,--no-as-needed", f"-L{cargo_folder}", "-lopscope"]
    check("libopscope.so.0")
    # The installation left a library with a SONAME there, and a plain build leaves one without.
    run("cargo", "build", manifest, "--features", "as-wheel")
    check("libopscope.so")


@pytest.fixture
def cmake():
    if not shutil.which("cmake"):
        assert "OPSCOPE_TEST_REQUIRE_TOOLS" not in os.environ, "cmake is not installed"
        pytest.skip("cmake is not installed")
    return "cmake"


def test_a_cmake_project_finds_the_package(cmake, prefix, strict):
    # The package is reached through a link, as it is where /lib stands for /usr/lib.
    Path("linked root").mkdir()
    Path("linked root/lib").symlink_to(prefix / "lib")
    run(cmake, "-S", EXAMPLES, "-B", "out", f"-DCMAKE_PREFIX_PATH={Path.cwd()}/linked root")
    run(cmake, "--build", "out")
    assert f"{prefix.resolve()}/lib/libopscope.so.0 " in run("ldd", "out/layers")
    assert "in_flight" in run("out/pipeline")
    assert run("out/layers", OPSCOPE_REPORT="report.json") == LAYERS_OUTPUT
    assert counts(strict.loads(Path("report.json").read_text()))["Neuron"] == 6


@pytest.mark.parametrize("block", manual.blocks("c", "cpp"), ids=str)
def test_a_program_of_the_manual(block, build, strict):
    source = Path(f"example.{block.language}")
    source.write_text(block.program())
    printed = run(build(source), OPSCOPE_REPORT="report.json")
    # A program that starts its own recording prints the report itself.
    assert "Operator" in printed or counts(strict.loads(Path("report.json").read_text()))


@pytest.fixture
def first_program():
    Path("first.c").write_text(manual.find("docs/c.md: int main(void)").program())


@pytest.mark.parametrize("block", manual.blocks("cmake"), ids=str)
def test_a_cmake_project_of_the_manual(block, cmake, prefix, first_program):
    Path("CMakeLists.txt").write_text(block.program())
    run(cmake, "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(cmake, "--build", "out")
    assert "opscope: 100 calls" in run("out/my_program")


@pytest.mark.parametrize(
    "block", [it for it in manual.blocks("sh", "console") if it.page == "docs/c.md"], ids=str
)
def test_the_manuals_commands_build_a_program(block, prefix, first_program, request):
    if "cmake" in block.text:
        request.getfixturevalue("cmake")
    Path(".local").symlink_to(prefix)
    Path("bindings").symlink_to(manual.ROOT / "bindings")
    # The manual exports the library's folders just after it installs the library.
    _, (exports, _) = manual.find("docs/c.md: bindings/c/install").commands()
    lines = [exports, *(line for line, _ in block.commands())]
    run("bash", "-c", "\n".join(f"{{ {line}\n}} || exit" for line in lines), HOME=os.getcwd())
    assert Path("a.out").exists() or Path("build/pipeline").exists()


def test_cmake_checks_the_version(cmake, prefix):
    version = run("pkg-config", "--modversion", f"{prefix}/lib/pkgconfig/opscope.pc").strip()
    met = ["", "0.0.1", version, f"{version} EXACT", f"0.0.1...{version}", "0.0.1...<99"]
    unmet = ["99", f"{version}.1", "0.0.1 EXACT", "0.0.1...0.0.2", f"0.0.1...<{version}"]
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for request in met + unmet:
        lines.append(f"find_package(opscope {request} QUIET PATHS {prefix} NO_DEFAULT_PATH)")
        lines.append('message(STATUS "found: ${opscope_FOUND}")')
    Path("CMakeLists.txt").write_text("\n".join(lines))
    found = re.findall(r"found: (\d)", run(cmake, "-S", ".", "-B", "out"))
    assert found == ["1"] * len(met) + ["0"] * len(unmet)


def test_a_live_folder_a_slow_call_a_part_of_a_run_and_the_gpu_teardown(build, strict):
    run("cc", "-shared", "-fPIC", STAND_IN / "nvidia.c", "-o", "stand-in.so")
    for name in (STAND_IN / "library-names.txt").read_text().split():
        Path(name).symlink_to("stand-in.so")
    linking = ["-Wl,--no-as-needed", "./stand-in.so"]
    program = build(HERE / "live_recording.c", "-D_POSIX_C_SOURCE=200809L", *linking)
    run(program, LD_LIBRARY_PATH=os.getcwd(), OPSCOPE_CUPTI_PATH=os.getcwd())

    def spans(events):
        return [it["name"] for it in events if it["ph"] == "X"]

    def loaded_counts(path):
        return {row["name"]: row["count"] for row in opscope.load(path).rows}

    assert spans(strict.events("part.json")) == ["during"]
    assert not Path("early.json").exists() and not Path("second.json").exists()
    assert loaded_counts("finished") == {"before": 1, "during": 1, "after": 1}

    # The program never finished this recording, so only the rule can have written its ring.
    events = strict.events("slow.json")
    assert spans(events)[:2] == ["not_in_the_rule", "request"]
    (slow,) = [it["args"] for it in events if it["name"] == "slow call"]
    assert slow["name"] == "request" and slow["ms"] > 20
    assert loaded_counts("killed") == {"not_in_the_rule": 1, "request": 1, "last": 1}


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
        assert path_counts(it) == {"work": 2, "outer": 3, "outer/inner": 3}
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
