"""An annotation must not change the graphs of `torch.compile`."""

import functools

import opscope
import pytest
import torch
from opscope import memory, profile, profile_op, profiler, scope
from torch import nn


@pytest.fixture
def graphs():
    """A backend that keeps the operators of each graph that it is given."""

    class Graphs(list):
        def __call__(self, module, _inputs):
            self.append([it.target for it in module.graph.nodes if it.op.startswith("call")])
            return module.forward

        __hash__ = object.__hash__
        __eq__ = object.__eq__

    torch._dynamo.reset()
    return Graphs()


def within(make):
    def middle(x):
        with make():
            return torch.cos(x)

    return middle


def cos(x):
    return torch.cos(x)


def cosines(x):
    yield torch.cos(x)


class Cos:
    def __call__(self, x):
        return torch.cos(x)


class CosModule(nn.Module):
    def forward(self, x):
        return torch.cos(x)


@profile_op
class TimedClass(CosModule):
    def forward(self, x):
        return torch.cos(x)


DOMAIN, MADE_BEFORE, TIMED_COSINES = opscope.Domain("d"), scope("before"), profile_op(cosines)
MIDDLES = {
    "function": profile_op(cos),
    "details": profile_op(args=["x"], flops=lambda x: x.numel(), domain=DOMAIN)(cos),
    "custom": profile_op(custom=True)(cos),
    "builtin": profile_op(torch.cos),
    "partial": profile_op(functools.partial(cos)),
    "object": profile_op(Cos()),
    "module": profile_op(CosModule()),
    "sequential": nn.Sequential(profile_op(CosModule())),
    "class": TimedClass(),
    "generator": lambda x: next(TIMED_COSINES(x)),
    "bind": lambda x: opscope.bind(cos)(x),
    "bound before": opscope.bind(cos),
    "scope": within(lambda: scope("s")),
    "scope with details": within(lambda: scope("s", domain=DOMAIN, args={"a": 1}, flops=2)),
    "scope made before": within(lambda: MADE_BEFORE),
    "waiting": within(lambda: opscope.waiting()),
    "tag": within(lambda: memory.tag("t")),
    "MXNet's scope": within(lambda: profiler.scope("t")),
}


@pytest.mark.parametrize("case", MIDDLES)
def test_a_function_keeps_one_graph_recording_or_not(case, graphs):
    middle, x = MIDDLES[case], torch.rand(3)
    compiled = torch.compile(lambda x: middle(torch.sin(x)).exp(), backend=graphs, fullgraph=True)
    assert torch.equal(compiled(x), x.sin().cos().exp())
    with profile(gpu=False) as p:
        compiled(x)
    assert list(graphs) == [[torch.sin, torch.cos, "exp"]] and not p.report.rows


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("case", ["function", "details", "module"])
def test_a_decorated_function_that_is_compiled_is_timed_as_a_whole(case, fullgraph, graphs):
    compiled = torch.compile(MIDDLES[case], backend=graphs, fullgraph=fullgraph)
    with profile(gpu=False) as p:
        for _ in range(3):
            compiled(torch.rand(3))
    assert list(graphs) == [[torch.cos]] and [row["count"] for row in p.report.rows] == [3]
    assert case != "details" or p.report.rows[0]["flops"] == 9


def test_a_scope_round_a_graph_break_keeps_the_graphs_and_the_result(graphs):
    def broken(x):
        with scope("s"):
            x = torch.sin(x)
            torch._dynamo.graph_break()
            return torch.cos(x)

    with profile(gpu=False) as p:
        result = torch.compile(broken, backend=graphs)(x := torch.rand(3))
    assert torch.equal(result, x.sin().cos()) and list(graphs) == [[torch.sin], [torch.cos]]
    assert not p.report.open_scopes


def test_a_flops_function_is_not_compiled(graphs):
    timed = profile_op(flops=lambda x: int(x.sum()))(cos)
    with profile(gpu=False) as p:
        torch.compile(timed, backend=graphs)(torch.ones(3))
    assert list(graphs) == [[torch.cos]] and p.report.rows[0]["flops"] == 3


def test_a_subclass_of_scope_runs_uncompiled(graphs):
    class Mine(scope):
        pass

    with profile(gpu=False) as p:
        result = torch.compile(within(lambda: Mine("m")), backend=graphs)(torch.zeros(()))
    assert result == 1 and p.report.row("m")["count"] == 1


@pytest.mark.parametrize("kind", ["own", "PyTorch's"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_annotated_model_compiles_to_the_same_graph(
    transformer, tokens, graphs, when, in_place, kind
):
    def compiled(model):
        if in_place:
            model.compile(backend=graphs, fullgraph=True)
        return model if in_place else torch.compile(model, backend=graphs, fullgraph=True)

    def make():
        return transformer() if kind == "own" else nn.Sequential(transformer(), nn.ReLU())

    compiled(make())(tokens)
    torch._dynamo.reset()
    model = make() if when == "before" else compiled(make())
    with opscope.torch.annotate(model, name="m"), profile(gpu=False) as p:
        model = compiled(model) if when == "before" else model
        for _ in range(3):
            model(tokens).sum().backward()
    assert len(graphs) == 2 and graphs[0] == graphs[1]
    counts = {row["name"]: row["count"] for row in p.report.rows}
    # PyTorch 2.7 does not compile its own `Sequential` in place, but only what that calls.
    is_whole = not (in_place and kind == "PyTorch's" and torch.__version__ < "2.8")
    modules = ["m"] if is_whole else ["m", "m.0", "m.1"]
    rows = ["backward", *modules, *(f"{name} (backward)" for name in modules)]
    assert counts == {**dict.fromkeys(rows, 3), "torch.compile": 1}


def test_the_compilers_own_backward_pass_is_not_counted(graphs):
    model = nn.Linear(2, 2)
    with opscope.torch.annotate(model), profile(gpu=False) as p:
        torch.compile(model, backend="aot_eager")(torch.ones(2)).sum().backward()
    assert p.report.row("backward")["count"] == 1


@pytest.mark.parametrize("imports", ["opscope, torch._dynamo", "torch._dynamo, opscope"])
def test_either_may_be_imported_first(script, imports):
    done = script(f"""
        import {imports}
        timed = opscope.profile_op(torch.cos)

        @torch.compile(backend="aot_eager", fullgraph=True)
        def function(x):
            with opscope.scope("s"):
                return timed(x)

        print(function(torch.zeros(())).item())
    """)
    assert done.stdout == "1.0\n" and "opscope" not in done.stderr
