"""Whatever holds an annotation can be copied and pickled as it could without."""

import copy
import functools
import pickle

import cloudpickle
import opscope
import pytest
from opscope import Domain, memory, profile, profile_op, profiler, scope


def through(module):
    return lambda it: pickle.loads(module.dumps(it))


each_way = pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, through(pickle), through(cloudpickle)],
    ids=["deepcopy", "pickle", "cloudpickle"],
)


class Labelled(opscope.Task):
    pass


@each_way
def test_a_copy_of_an_object_has_its_name_and_none_of_its_runs(duplicate):
    domain = Domain("copies")
    task = Labelled(domain, "task")
    task.label = "kept"
    made = [task, domain.new_frame("frame"), opscope.Event("event"), domain.new_marker("marker")]
    with profile() as p, task:
        counter = domain.new_counter("counter", 5)
        *timed, marker, same_counter, pool = duplicate([*made, counter, memory.Pool("cuda:1")])
        with pytest.raises(RuntimeError):
            timed[0].stop()
        for it in timed:
            with it:
                marker.mark()
        same_counter += 1
        pool.allocated(0x1000, 8)
    rows = {(row["domain"], row["name"]): row["count"] for row in p.report.rows}
    assert rows == {("copies", "task"): 2, ("copies,frame", "frame"): 1, ("event", "event"): 1}
    assert (counter.value, type(timed[0]), timed[0].label) == (6, Labelled, "kept")
    assert (marker.name, marker.domain) == ("marker", timed[0].domain)
    assert [it["device"] for it in p.report.memory] == ["cuda:1"]


@each_way
def test_a_copy_of_a_block_is_not_open(duplicate, paths):
    blocks = [scope("s", domain="d", flops=2), memory.tag("a"), profiler.scope("b")]
    with profile() as p, blocks[0]:
        timed, tag, mxnet, waiting, stopped = duplicate([*blocks, opscope.waiting(), p])
        with pytest.raises(RuntimeError, match="not open"):
            timed.__exit__(None, None, None)
        with pytest.raises(RuntimeError, match="not running"):
            stopped.stop()
        with timed, tag, mxnet as name, waiting:
            assert name == "a:b:"
    assert (paths(p.report), p.report.row("s", "d")["flops"]) == ({"s": 2}, 4)


def test_a_scripts_functions_reach_another_process_by_value(script):
    script("""
        import cloudpickle, opscope

        @opscope.profile_op(args=["n"], flops=lambda n: n)
        def double(n):
            return 2 * n

        @opscope.profile_op(custom=True)
        def items():
            yield 1

        @opscope.profile_op
        class Scale:
            def __call__(self, n):
                return 3 * n

        scale = opscope.profile_op("scale")(Scale())
        with open("sent", "wb") as file:
            cloudpickle.dump((double, items, scale), file)
    """)
    with open("sent", "rb") as file, profile() as p:
        double, items, scale = pickle.load(file)
        assert (double(4), list(items()), scale(1)) == (8, [1], 3)
    counts = {row["name"]: row["count"] for row in p.report.rows}
    assert counts == dict.fromkeys(
        ["double", "items", "items::pure_python", "scale", "Scale.__call__"], 1
    )
    assert p.report.row("double")["flops"] == 4


class Model:
    def __init__(self):
        self.steps = 0
        self.step = profile_op(flops=3)(self.step)

    def step(self):
        self.steps += 1

    def __call__(self):
        self.steps += 1


@profile_op
@functools.cache
def cached():
    pass


@each_way
def test_a_copy_of_a_wrapper_runs_on_the_copied_state(duplicate):
    model, whole = Model(), profile_op(Model())
    other, other_whole, power = duplicate([model, whole, profile_op(functools.partial(pow, 2))])
    with profile() as p:
        other.step()
        duplicate(model.step)()
        other_whole()
        copy.copy(whole)()
        assert power(3) == 8
    assert [it.steps for it in (model, other, whole, other_whole)] == [0, 1, 0, 1]
    counts = {row["name"]: row["count"] for row in p.report.rows}
    assert counts == {"Model.step": 2, "Model": 2, "pow": 1}
    assert p.report.row("Model.step")["flops"] == 6
    assert duplicate(cached) is cached
