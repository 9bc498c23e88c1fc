"""An engine's own module has the whole API, on the recording that its Rust code uses."""

import json
import pickle
import pkgutil
import runpy
from pathlib import Path

import opscope as separate
import tiny_engine
from tiny_engine.opscope import profiler


def test_rust_and_python_share_one_tree(strict):
    report = runpy.run_path(str(Path(__file__).parent.parent / "train.py"))["p"].report
    names = ["step", "Neuron", "Neuron::pure_python", "Neuron::dot", "Neuron::sigmoid"]
    assert {row["name"]: row["count"] for row in report.rows} == dict.fromkeys(names, 10)
    assert report.row("Neuron::dot")["flops"] == 20_000
    assert pickle.loads(pickle.dumps(report)).rows == report.rows
    assert sum(it["ph"] == "s" for it in strict.events("trace.json", keep_as="python-engine")) == 10


def test_mxnets_interface_sees_rust_operators():
    profiler.set_config(aggregate_stats=True)
    profiler.set_state("run")
    assert tiny_engine.dot([1, 2], [3, 4]) == 11
    assert not separate.is_recording()
    profiler.set_state("stop")
    profiler.dump()
    assert json.loads(profiler.dumps(format="json"))["Time"]["operator"]["dot"]["Count"] == 1


def test_nothing_of_the_package_is_missing():
    modules = [module.name for module in pkgutil.iter_modules(separate.__path__)]
    # That one is the wheel's command, and running it is all that it does.
    modules.remove("__main__")
    # Only the wheel's `.pth` file imports this one.
    modules.remove("_attach")
    assert all(hasattr(tiny_engine.opscope, name) for name in [*separate.__all__, *modules])


def test_the_manuals_rust_is_this_engines():
    engine = Path(__file__).parent.parent
    manual = (engine.parent.parent / "docs/python.md").read_text(encoding="utf-8")
    (block,) = [part.partition("```")[0] for part in manual.split("```rust\n")[1:]]
    source = (engine / "src/lib.rs").read_text().splitlines(keepends=True)
    without_functions = "".join(line for line in source if "add_function" not in line)
    assert without_functions.endswith(block.replace("my_engine", "tiny_engine"))


def test_a_pickled_object_stays_with_its_engine():
    own = tiny_engine.opscope
    task, block = pickle.loads(pickle.dumps([own.Domain("d").new_task("task"), own.scope("block")]))
    with own.profile() as p, task, block:
        pass
    assert {row["name"] for row in p.report.rows} == {"task", "block"}
