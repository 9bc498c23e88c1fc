"""What counters, options and the decorator accept, and what they refuse."""

import collections.abc
import copy
import functools
import inspect
import sys
import warnings
from pathlib import Path

import numpy as np
import opscope
import pytest
from opscope import Domain, profile, profile_op, profiler, scope


def test_an_initial_zero_leaves_a_counters_type_open():
    with profile(gpu=False) as p:
        loss = Domain("types").new_counter("loss", 0)
        loss.set_value(0.25)
        loss += 1
    assert loss.value == 1.25
    assert not [it for it in p.report.warnings if "loss" in it]
    assert Domain("types").new_counter("loss", 0).value == 0


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("fraction", [0.25, 2.75, float("nan"), 1e30])
def test_an_integer_counter_refuses_what_it_would_round(start, fraction):
    counter, namesake = (Domain("types").new_counter("steps") for _ in range(2))
    counter.set_value(start)
    for it in (counter, namesake):
        for update in (it.set_value, it.increment, it.decrement):
            with pytest.raises(ValueError, match="whole number"):
                update(fraction)
            assert it.value == start
    counter += 2.0
    assert counter.value == start + 2


def test_an_option_of_the_wrong_type_is_refused():
    for keys in [{"filename": None}, {"filename": ["a"]}, {"filter": [1]}, {"report": object()}]:
        with pytest.raises(TypeError, match=next(iter(keys))):
            profiler.set_config(**keys)
    with pytest.raises(TypeError, match="filter"):
        profile(filter={"a": 1}).start()
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {"filter": 5},
        {"filter": True},
        {"schedule": "123"},
        {"schedule": 3},
        {"schedule": ("1", "2", "3")},
        {"split_by": {"gemm": 5}},
        {"metrics": {5: "cpu_time"}},
        {"on_full": 1},
        {"buffer_mb": Path("8")},
    ],
)
def test_no_option_is_read_as_another_type(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        profile(**options).start()


@pytest.mark.parametrize("key", ["filename", "report", "gpu_memory_profile_filename_prefix"])
def test_a_number_is_no_path(key):
    with pytest.raises(TypeError, match=key):
        profiler.set_config(**{key: 5})


def test_a_filter_may_be_a_list():
    with profile(filter=["a", "b"]) as p:
        for name in "cab":
            with scope(name):
                pass
    assert [row["name"] for row in p.report.sorted("name").rows] == ["a", "b"]
    assert [row["name"] for row in p.report.sorted("name", ascending=False).rows] == ["b", "a"]


def test_rows_are_split_and_have_metrics():
    with profile(split_by={"gemm": ["m", "n"]}, metrics={"sum": "cpu_time"}) as p:
        for m in (1, 2, 2):
            with scope("gemm", args={"m": m, "n": 3}), scope("sum"):
                pass
    rows = [row for row in p.report.rows if row["name"] == "gemm"]
    assert {row["variant"]: row["count"] for row in rows} == {"m=1, n=3": 1, "m=2, n=3": 2}
    assert "cpu_time" in str(p.report.row("sum")["metrics"])


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_failing_work_function_warns_once(action, capsys):
    double = profile_op("double", flops=lambda n: n.size, bytes=lambda n: 8)(lambda n: 2 * n)
    with profile() as p, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        assert [double(1), double(2)] == [2, 4]
    said = capsys.readouterr().err + "".join(str(it.message) for it in caught)
    assert said.count("`flops` of") == 1
    assert (p.report.row("double")["count"], p.report.row("double")["bytes"]) == (2, 16)


def test_a_callable_keeps_its_binding_and_its_attributes():
    class Scale:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return 2 * x

    async def wait(seconds):
        pass

    class Model:
        scale = profile_op(Scale())
        length = profile_op(len)
        power = profile_op(functools.partial(pow, 2))

    with profile() as p:
        assert (Model().scale(3), Model().length("ab"), Model.scale.calls) == (6, 2, 1)
    assert {row["name"] for row in p.report.rows} == {"Scale", "len"}
    # From 3.14 a partial binds, as a function does.
    assert (Model() if sys.version_info < (3, 14) else Model).power(3) == 8
    assert inspect.iscoroutinefunction(profile_op(functools.partial(wait, 1)))


def test_a_cache_can_still_be_cleared():
    cached = profile_op(functools.lru_cache(lambda n: n))
    assert (cached(1), cached.cache_info().currsize) == (1, 1)
    cached.cache_clear()
    assert cached.cache_info().currsize == 0


def test_an_inherited_forward_is_the_subclasss_alone():
    @profile_op(custom=True)
    class A:
        def forward(self):
            return 1

        @staticmethod
        def backward():
            return 2

    @profile_op(custom=True)
    class B(A):
        pass

    with profile() as p:
        assert (B().forward(), B().backward()) == (1, 2)
    rows = {"B", "B::pure_python", "_backward_B", "_backward_B::pure_python"}
    assert {row["name"] for row in p.report.rows} == rows


def test_scope_is_no_decorator():
    with pytest.raises(TypeError, match="profile_op"):
        scope("x")(len)


def test_a_domain_is_taken_and_given_back():
    domain = Domain("blas")
    with profile() as p, scope("gemm", domain=domain):
        profile_op(domain=domain)(len)("")
    assert [row["domain"] for row in p.report.rows] == ["blas", "blas"]
    for kind in (opscope.Task, opscope.Frame, opscope.Counter):
        assert kind(domain, "made").domain is domain


def test_a_star_import_gives_mxnets_names_alone():
    public = {name for name in vars(profiler) if not name.startswith("_")}
    imported = {"Any", "Block", "contextlib", "refuse_suspension", "warnings", "as_text"}
    assert set(profiler.__all__) == public - imported


def test_a_wrapper_forwards_writes_and_special_methods():
    class Layers(list):
        factor, args, func = 2, "own", "own"

        def __call__(self, x):
            return self.factor * x

    layers = Layers("ab")
    timed = profile_op(layers)
    timed.factor = 3
    assert (timed(1), layers.factor, timed.args, timed.func) == (3, 3, "own", "own")
    del timed.factor
    timed[0] = "c"
    assert (timed(1), len(timed), list(timed), "c" in timed) == (2, 2, ["c", "b"], True)
    assert not profile_op(Layers()) and profile_op(len)
    assert not isinstance(profile_op(len), collections.abc.Sized)
    assert str(inspect.signature(timed)) == "(x)"
    assert inspect.getfullargspec(timed).varargs == "args"


def test_a_wrapper_of_a_descriptor_binds_and_shares_its_state():
    class Counted:
        def __init__(self):
            self.calls = 0

        def __get__(self, instance, owner):
            return functools.partial(self, instance)

        def __call__(self, instance):
            self.calls += 1
            return instance

    class Model:
        method = profile_op(Counted())

    model = Model()
    assert (model.method(), Model.method.calls) == (model, 1)


def test_a_decorated_method_of_a_decorated_class_counts_once():
    def logged(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @profile_op
    @profile_op
    class Model:
        @profile_op(flops=5)
        def own(self):
            pass

        @staticmethod
        @profile_op("renamed")
        def static():
            pass

        @logged
        @profile_op
        def buried(self):
            pass

        @functools.wraps(own)
        def borrowed(self):
            pass

    @profile_op(custom=True)
    class Op:
        @profile_op(flops=7)
        def forward(self):
            pass

    twice = profile_op("twice")(profile_op("twice", bytes=3)(lambda: None))
    with profile() as p:
        for call in (Model().own, Model.static, Model().buried, Model().borrowed, twice):
            call()
        Op().forward()
    rows = ["Model.own", "renamed", "Model.buried", "Model.borrowed", "twice"]
    counts = {row["name"]: row["count"] for row in p.report.rows}
    assert counts == dict.fromkeys([*rows, "Op", "Op::pure_python"], 1)
    assert [p.report.row(name)["flops"] for name in ("Model.own", "Op")] == [5, 7]
    assert p.report.row("twice")["bytes"] == 3


def test_numpys_scalars_are_numbers(strict):
    expected = {
        np.bool_(True): True,
        np.int64(2**53 + 1): 2**53 + 1,
        np.uint8(7): 7,
        np.float32(0.25): 0.25,
        np.uint64(2**64 - 1): str(2**64 - 1),
        np.timedelta64(5, "ns"): "5 nanoseconds",
    }
    counter = Domain("numpy").new_counter("count", np.int64(2**53 + 1))
    with pytest.raises(OverflowError):
        counter.set_value(np.uint64(2**64 - 1))
    assert counter.value == 2**53 + 1
    with profile("trace.json", buffer_mb=np.int32(8), gpu=np.bool_(False)):
        for value in expected:
            with scope("step", args={"it": value}):
                pass
    found = [it["args"]["it"] for it in strict.events("trace.json") if it["ph"] == "X"]
    assert [(it, type(it)) for it in found] == [(it, type(it)) for it in expected.values()]


@pytest.mark.parametrize("key", ["flops", "bytes"])
@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), 1e300])
def test_work_that_cannot_be_counted_is_named(key, amount):
    with pytest.raises(ValueError, match=key):
        profile_op(**{key: amount})(len)
    computed = profile_op("computed", **{key: lambda n: n})(abs)
    with profile() as p:
        with pytest.raises(ValueError, match=key), scope("block", **{key: amount}):
            pass
        with pytest.warns(RuntimeWarning, match=f"invalid {key}"):
            computed(amount)
        computed(8)
    assert [(row["count"], row[key]) for row in p.report.rows] == [(2, 8)]


def test_a_wrapper_passes_for_its_objects_class():
    class Layer:
        def __call__(self):
            pass

    assert isinstance(profile_op(Layer()), Layer)
    # Whoever finds one of these takes it apart, and would lose the timing.
    for standard in (functools.partial(len), Layer().__call__, len):
        assert not isinstance(profile_op(standard), type(standard))


def test_a_subclass_of_scope_may_have_parameters_and_attributes_of_its_own():
    class Numbered(scope):
        __slots__ = ("__dict__", "prefix")

        def __init__(self, number, *, prefix):
            super().__init__(f"{prefix}{number}", flops=number)
            self.number, self.prefix = number, prefix

    block = copy.deepcopy(Numbered(3, prefix="layer"))
    with profile() as p, block:
        pass
    assert p.report.row("layer3")["flops"] == block.number == 3 and block.prefix == "layer"
