"""Operators, their shapes and their FLOPs, against PyTorch's own tools."""

import collections
import threading

import opscope
import pytest
import torch
from opscope import _torch_hooks, profile
from opscope.torch import annotate
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import flop_counter


@pytest.fixture
def operators():
    with annotate(kept := nn.Identity(), operators=True):
        yield kept


def all_flops(work):
    with profile(gpu=False) as p:
        work()
    return sum(row.get("flops") or 0 for row in p.report.rows)


def their_flops(work):
    with flop_counter.FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def test_counts_are_those_of_torch_profiler(transformer, tokens, paths):
    model = transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    with annotate(model, operators=True), torch.profiler.profile() as theirs, profile() as p:
        with torch.profiler.record_function("mine"):
            model(tokens).sum().backward()
        optimizer.step()
    names = [it.name() for it in theirs.profiler.kineto_results.events()]
    expected = collections.Counter(name for name in names if name.startswith("aten::"))
    ours = {it["name"]: it["count"] for it in p.report.rows if it["name"].startswith("aten::")}
    assert ours == expected and len(ours) > 30
    assert paths(p.report)["mine/Transformer/head/aten::linear"] == 1
    backward = "mine/backward/Transformer (backward)/head (backward)/AddmmBackward0/aten::mm"
    assert paths(p.report)[backward] == 2
    assert not p.report.open_scopes and "operators=True" not in str(p.report)


def test_operators_on_any_thread_have_shapes_and_types(operators, strict):
    def work():
        torch.cat([torch.ones(2, 3, dtype=torch.bfloat16)] * 5)
        torch.ones(4, 5)[torch.tensor([1])].sum()
        functional.layer_norm(torch.ones(2), (2,))

    with profile("trace.json", split_by={"aten::sum": "shapes"}) as p:
        (thread := threading.Thread(target=work)).start()
        thread.join()
    args = {it["name"]: it.get("args") for it in strict.events("trace.json")}
    assert args["aten::cat"]["shapes"] == "([2,3] [2,3] [2,3] [2,3] …)"
    assert args["aten::cat"]["types"].startswith("(bfloat16 ")
    assert args["aten::index"] == {"shapes": "[4,5] ([1])", "types": "float32 (int64)"}
    assert args["aten::native_layer_norm"]["shapes"] == "[2]"
    assert p.report.row("aten::sum")["variant"] == "shapes=[1,5]"


def trained(function, *shapes):
    inputs = [torch.ones(*shape, requires_grad=True) for shape in shapes]
    return lambda: function(*inputs).sum().backward()


def with_math_attention(*inputs):
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(*inputs)


def with_autocast(x, weight):
    with torch.autocast("cpu"):
        return functional.linear(x, weight)


@pytest.mark.parametrize(
    "work",
    [
        trained(functional.linear, (3, 5, 7), (11, 7), (11,)),
        trained(torch.baddbmm, (2, 3, 5), (2, 3, 4), (2, 4, 5)),
        trained(lambda a, b: torch.einsum("bij,bkj->bik", a, b), (8, 30, 40), (8, 50, 40)),
        trained(with_autocast, (3, 7), (11, 7)),
        trained(torch.vmap(torch.mm), (6, 3, 4), (6, 4, 5)),
        trained(lambda x, w: functional.conv1d(x, w, stride=3), (2, 3, 17), (4, 3, 5)),
        trained(
            lambda x, w: functional.conv2d(x, w, None, 2, (1, 3), 2), (2, 3, 9, 12), (4, 3, 3, 2)
        ),
        trained(lambda x, w: functional.conv2d(x.detach(), w), (3, 9, 9), (4, 3, 3, 3)),
        trained(
            lambda x, w: functional.conv_transpose2d(x, w, stride=2), (2, 3, 5, 6), (3, 4, 3, 3)
        ),
        trained(with_math_attention, (2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)),
    ],
)
def test_flops_are_those_of_pytorchs_counter(work, operators):
    assert all_flops(work) == their_flops(work) > 0


def test_fused_attention_counts_as_pytorchs_formulas_have_it(operators):
    """Its counter has those formulas only for the GPU's kernels."""
    query, key = (2, 3, 5, 8), (2, 3, 7, 8)
    expected = flop_counter.sdpa_flop_count(query, key, key)
    expected += flop_counter.sdpa_backward_flop_count(query, query, key, key)
    assert all_flops(trained(functional.scaled_dot_product_attention, query, key, key)) == expected


def test_each_gradient_of_a_grouped_convolution_costs_as_much_as_its_forward_pass(operators):
    """PyTorch's counter leaves the groups out of the weights' gradient."""
    x, weight = (2, 8, 9, 9), (8, 2, 3, 3)
    forward = their_flops(lambda: functional.conv2d(torch.ones(x), torch.ones(weight), groups=4))
    assert (
        all_flops(trained(lambda *it: functional.conv2d(*it, groups=4), x, weight)) == 3 * forward
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_odd_tensors_give_the_same_results(operators):
    def work():
        rows = [torch.ones(2, 3), torch.ones(4, 3)]
        nested = [
            torch.nested.nested_tensor(rows, layout=it) for it in (torch.strided, torch.jagged)
        ]
        dense = torch.eye(3)
        return [
            *(functional.linear(it, dense).unbind()[1] for it in nested),
            dense.to_sparse() @ dense,
            dense.to_sparse_csr() @ dense,
            dense.to_mkldnn().relu().to_dense(),
            torch.empty(0, 3) @ dense,
            torch.tensor((dense.to("meta") @ dense.to("meta")).shape),
        ]

    expected = work()
    with profile("trace.opscope") as p:
        assert all(map(torch.equal, work(), expected))
    assert not p.report.open_scopes


def test_an_operator_that_raises_leaves_nothing_open(operators):
    with profile() as p, pytest.raises(RuntimeError):
        torch.ones(2, 3) @ torch.ones(4, 5)
    assert p.report.row("aten::mm")["count"] == 1 and not p.report.open_scopes
    assert not p.report.row("aten::mm").get("flops")


def test_dynamic_shapes_compile_once_and_the_compilers_operators_do_not_count():
    compiled_graphs = []

    def backend(graph, _inputs):
        compiled_graphs.append(graph)
        return graph

    torch._dynamo.reset()
    model = nn.Linear(4, 4)
    compiled = torch.compile(model, backend=backend, dynamic=True)
    with annotate(model, operators=True, memory=True), profile("trace.opscope") as p:
        for rows in (3, 5, 7):
            compiled(torch.ones(rows, 4))
    assert len(compiled_graphs) == p.report.row("torch.compile")["count"] == 1
    assert p.report.row("aten::addmm")["flops"] == 2 * (3 + 5 + 7) * 4 * 4


def test_removing_the_annotation_ends_the_operators():
    model = nn.ReLU()
    with annotate(model), profile():
        with annotate(model, operators=True):
            model(torch.ones(1))
        assert opscope.take_report().row("aten::relu")["count"] == 1
        model(torch.ones(1))
        assert [row["name"] for row in opscope.take_report().rows] == ["ReLU"]
    assert _torch_hooks.shortfall is None


def test_the_check_passes_under_any_mode_and_imports_nothing(script):
    done = script("""
        import sys, opscope, torch
        from torch.utils._python_dispatch import TorchDispatchMode

        class Refuses(TorchDispatchMode):
            def __torch_dispatch__(self, *_args, **_kwargs):
                raise AssertionError

        model = torch.nn.ReLU()
        with torch.inference_mode(), torch.device("meta"), Refuses():
            imported = set(sys.modules)
            opscope.torch.annotate(model, operators=True, memory=True)
            print(set(sys.modules) - imported, opscope._torch_hooks.shortfall)
    """)
    assert done.stdout == "set() None\n"


MISFIT = """
    import sys, opscope, torch
    from opscope import _torch_hooks

    right = _torch_hooks._Known
    wrong = {"dispatch_keys": 12345} if sys.argv[1] == "tensors" else {"node": 3}
    _torch_hooks._Known = lambda *known: right(*known)._replace(**wrong)
    model = torch.nn.Linear(2, 2)
    with opscope.torch.annotate(model, operators=True), opscope.profile("trace.json") as p:
        model(torch.ones(3, 2)).sum().backward()
    names = [row["name"] for row in p.report.rows]
    print("aten::addmm" in names, "Linear (backward)" in names, *p.report.warnings)
    assert "shapes" not in open("trace.json").read().replace("no shapes", "")
"""


@pytest.mark.parametrize("part", ["tensors", "records"])
def test_a_layout_that_fails_its_check_records_less_and_says_so(script, part):
    done = script(MISFIT, part)
    assert done.stdout.startswith(f"True {part == 'tensors'} the hooks do not fit PyTorch")
    assert "no shapes or FLOPs" in done.stdout and "no shapes or FLOPs" in done.stderr
    assert ("not divided by module" in done.stdout) == (part == "records")
