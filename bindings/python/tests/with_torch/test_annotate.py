"""`opscope.torch.annotate`, on the CPU."""

import collections
import copy
import dataclasses
import gc
import io
import statistics
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import greenlet
import opscope
import pytest
import torch
from opscope import profile
from opscope.torch import annotate
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")


def counts(report):
    return {row["name"]: row["count"] for row in report.rows}


def train(model, tokens, steps=2):
    """Gives every loss, gradient and weight."""
    torch.manual_seed(2)
    optimizer, results = torch.optim.AdamW(model.parameters()), []
    for batch in DataLoader([tokens] * steps, batch_size=None):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
        loss.backward()
        results += [loss.detach(), *(it.grad.clone() for it in model.parameters())]
        optimizer.step()
    return [*results, *model.state_dict().values()]


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        assert torch.equal(a.view(torch.int32), b.view(torch.int32))


def test_a_training_loop_has_a_row_for_each_layer_and_phase(transformer, tokens, paths):
    model = transformer()
    with annotate(model), profile(gpu=False) as p:
        train(model, tokens, steps=3)
    called = [name for name, it in model.named_modules() if not isinstance(it, nn.ModuleList)]
    forward = {name or "Transformer": 6 if name.endswith("norm") else 3 for name in called}
    assert counts(p.report) == {
        **forward,
        **{f"{name} (backward)": count for name, count in forward.items()},
        "backward": 3,
        "optimizer.AdamW.step": 3,
        "optimizer.AdamW.zero_grad": 3,
        "DataLoader.start": 1,
        # The last one finds the end.
        "DataLoader.next": 4,
    }
    chain = ["Transformer", "encoder", "encoder.layers.1", "encoder.layers.1.attn"]
    assert paths(p.report)["/".join(chain)] == 3
    assert paths(p.report)["/".join(["backward", *(f"{it} (backward)" for it in chain)])] == 3
    assert len(p.report.paths) == len(p.report.rows)
    assert not p.report.open_scopes and not p.report.warnings


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_losses_gradients_and_weights_are_the_same_bits(transformer, tokens, reentrant):
    plain, model = transformer(), transformer()
    plain.encoder.reentrant = model.encoder.reentrant = reentrant
    with annotate(model), profile(gpu=False) as p:
        results = train(model, tokens)
    assert_same_bits(results, train(plain, tokens))
    assert counts(p.report)["encoder.layers.0.attn"] == 2
    again = counts(p.report).get("encoder.layers.0.attn (recompute)")
    assert again == (None if reentrant is None else 2)
    assert counts(p.report)["encoder.layers.0.attn (backward)"] == 2
    assert counts(p.report)["backward"] == 2 and not p.report.open_scopes


def test_the_fused_path_of_pytorchs_own_layer_stays_on():
    layer, x = nn.TransformerEncoderLayer(16, 2, batch_first=True).eval(), torch.rand(2, 5, 16)
    with torch.no_grad():
        expected = layer(x)
        with annotate(layer), profile(gpu=False) as p:
            assert_same_bits([layer(x)], [expected])
    assert counts(p.report) == {"TransformerEncoderLayer": 1}


def test_each_layers_forward_time_is_that_which_torch_profiler_sees(transformer):
    """Both time the same calls, so a busy machine slows both alike."""
    model, tokens = transformer(width=256), torch.randint(50, (16, 64))
    names = [name for name, it in model.named_modules() if name and any(it.children())]
    names = [name for name in names if name != "encoder.layers"]
    for name in names:
        module = model.get_submodule(name)
        module.forward = torch.profiler.record_function(name)(module.forward)
    ratios = {name: [] for name in names}
    with annotate(model), profile(gpu=False):
        for _ in range(9):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
                model(tokens)
            ours = opscope.take_report()
            their_ns = {it.key: it.cpu_time_total * 1e3 for it in theirs.key_averages()}
            for name in names:
                ratios[name].append(ours.row(name)["total_ns"] / their_ns[name])
    medians = {name: statistics.median(values) for name, values in ratios.items()}
    print(medians)
    # Our scope lies round theirs.
    assert len(medians) == 7 and all(0.99 < it < 1.1 for it in medians.values()), medians


class Acts(nn.Module):
    """Calls a function in its forward pass, and another in its backward pass."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x, act):
            context.act = act
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            context.act()
            return gradient, None

    def __init__(self, forward=lambda: None, backward=lambda: None):
        super().__init__()
        self.acts = forward, backward

    def forward(self, x):
        self.acts[0]()
        return self.Function.apply(x, self.acts[1])


def marking(name):
    return Acts(backward=opscope.profile_op(name)(lambda: None))


def test_backward_work_stands_under_the_module_that_caused_it(paths):
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right, self.unused = marking("l"), marking("r"), marking("u")

        def forward(self, x):
            self.unused(x)
            own = Acts.Function.apply(self.left(x), opscope.profile_op("own")(lambda: None))
            return {"sum": [own + self.right(x)]}

    model, x = Branches(), torch.ones(2, requires_grad=True)
    with (
        annotate(model, name="m"),
        profile(gpu=False, filter="backward,*),l,r,u,own,pre,post") as p,
    ):
        marking("post")(model(marking("pre")(x))["sum"][0]).sum().backward()
    assert set(paths(p.report)) == {
        "backward",
        "backward/post",
        "backward/m (backward)",
        "backward/m (backward)/own",
        "backward/m (backward)/m.left (backward)",
        "backward/m (backward)/m.left (backward)/l",
        "backward/m (backward)/m.right (backward)",
        "backward/m (backward)/m.right (backward)/r",
        "backward/pre",
    }


@dataclasses.dataclass(slots=True)
class Slots:
    y: object


@pytest.mark.parametrize(
    ("wrap", "take"),
    [
        (Slots, lambda it: it.y),
        (lambda y: collections.UserDict(y=y), lambda it: it["y"]),
        (lambda y: torch.distributions.Normal(y, 1.0), lambda it: it.mean),
        # A side loss, which is no part of the output.
        (lambda y: SIDE.append(y), lambda _: SIDE.pop()),
        # An output that is not used.
        (lambda y: (y.exp(), y), lambda it: it[1]),
    ],
)
def test_backward_work_finds_its_module_whatever_becomes_of_the_output(wrap, take, paths):
    class Net(nn.Module):
        def forward(self, x):
            return wrap(marking("inside")(x))

    with annotate(model := Net()), profile(gpu=False) as p:
        x = marking("before")(torch.ones(2, requires_grad=True))
        marking("after")(take(model(x))).sum().backward()
    expected = {"backward/after", "backward/Net (backward)/inside", "backward/before"}
    assert set(paths(p.report)) == {"Net", "backward", "backward/Net (backward)", *expected}


SIDE = []


def test_forward_passes_on_other_threads_keep_their_own_modules(paths):
    """Both threads give their nodes the same numbers."""
    left, right, x = marking("l"), marking("r"), torch.ones(2, requires_grad=True)
    with annotate(left, name="left"), annotate(right, name="right"), profile(gpu=False) as p:
        outputs = []
        for module in (left, right):
            with ThreadPoolExecutor(1) as pool:
                outputs.append(pool.submit(module, x).result())
        sum(outputs).sum().backward()
    assert {"backward/left (backward)/l", "backward/right (backward)/r"} < set(paths(p.report))


def test_a_devices_thread_works_for_the_caller_until_the_last_callback(monkeypatch, paths):
    """A pool's thread stands for the one on which autograd runs a GPU's nodes."""
    engine = torch.autograd._engine_run_backward
    last = opscope.profile_op("callback")(lambda: None)
    model = Acts(backward=lambda: torch.autograd.Variable._execution_engine.queue_callback(last))
    with ThreadPoolExecutor(1) as pool:
        on_pool = lambda *args, **kwargs: pool.submit(engine, *args, **kwargs).result()  # noqa: E731
        monkeypatch.setattr(torch.autograd, "_engine_run_backward", on_pool)
        with annotate(model), profile(gpu=False) as p:
            with opscope.scope("step"):
                model(torch.ones(2, requires_grad=True)).sum().backward()
            pool.submit(opscope.profile_op("later")(lambda: None)).result()
    assert {"step/backward/Acts (backward)", "step/backward/callback", "later"} < set(
        paths(p.report)
    )
    assert not p.report.open_scopes


def test_a_devices_thread_has_an_owner_with_no_annotation(script):
    """The device is `meta`, and a pool's thread stands for autograd's."""
    done = script("""
        from concurrent.futures import ThreadPoolExecutor
        from unittest import mock
        import torch

        pool, engine = ThreadPoolExecutor(1), torch.autograd._engine_run_backward
        torch.autograd._engine_run_backward = lambda *a, **k: pool.submit(engine, *a, **k).result()
        with mock.patch.object(torch.cuda, "_is_compiled", return_value=True):
            import opscope

        x = torch.ones(2, device="meta", requires_grad=True)
        x.register_hook(opscope.profile_op("hook")(lambda gradient: gradient))
        x.sin().sum().backward()
        with opscope.profile(gpu=False) as p:
            with opscope.scope("step"):
                x.sin().sum().backward()
            pool.submit(opscope.profile_op("later")(lambda: None)).result()
        print(*sorted(row["path"] for row in p.report.paths), p.report.open_scopes)
    """)
    assert done.stdout == "later step step/hook []\n"


@pytest.mark.parametrize("reentrant", [False, True])
def test_what_a_checkpoint_computes_again_stands_under_its_caller(reentrant, paths):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(2, 2), nn.Linear(2, 2)

        def forward(self, x):
            return checkpoint(lambda x: self.last(self.first(x)), x, use_reentrant=reentrant)

    with annotate(model := Model(), operators=True), profile("trace.opscope", gpu=False) as p:
        model(torch.ones(2, 2, requires_grad=True)).sum().backward()
    found = paths(p.report)
    (again,) = [path for path in found if path.endswith("first (recompute)")]
    assert again.startswith("backward/Model (backward)/") and "last (backward)" not in again
    assert counts(p.report)["last (backward)"] == 1 and not p.report.open_scopes
    assert counts(p.report)["AddmmBackward0"] == 2 and "Latency" not in str(p.report)


@pytest.mark.parametrize("left_out", [[], ["-inner (backward)"]])
def test_a_call_that_a_checkpoint_interrupts_has_all_its_time(left_out, paths):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Tanh(), Last())

        def forward(self, x):
            return checkpoint(self.inner, x, use_reentrant=False)

    class Last(nn.Module):
        def forward(self, x):
            return Acts.Function.apply(x.sin(), lambda: time.sleep(0.02))

    with annotate(model := Outer()), profile(gpu=False, filter=left_out) as p:
        model(torch.ones(2, requires_grad=True)).sum().backward()
    last = p.report.row("inner.1 (backward)")
    assert last["count"] == 1 and last["min_ns"] == last["total_ns"] > 20e6
    assert "backward/Outer (backward)/inner (recompute)" in paths(p.report)


def test_nodes_whose_modules_are_forgotten_have_a_row_that_says_so(paths):
    class Loop(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.Tanh()

        def forward(self, x):
            outputs = [self.cell(x) for _ in range(1 + (1 << 15))]
            return outputs[0] + outputs[-1]

    with annotate(model := Loop()), profile(gpu=False) as p:
        model(torch.ones(1, requires_grad=True)).backward()
    for name in ["cell", "[overflow: modules]"]:
        assert paths(p.report)[f"backward/Loop (backward)/{name} (backward)"] == 1


def test_greenlets_take_turns_in_one_model(paths):
    main = greenlet.getcurrent()
    model, x = Acts(forward=main.switch), torch.ones(2, requires_grad=True)
    later = nn.ReLU()
    with annotate(model, memory=True), annotate(later), profile(gpu=False) as p:
        for it in 2 * [greenlet.greenlet(lambda: model(x)), greenlet.greenlet(lambda: model(x))]:
            it.switch()
        later(x).sum().backward()
    assert paths(p.report)["Acts"] == 2 and "backward/ReLU (backward)" in paths(p.report)
    assert {row["tag"] for row in p.report.memory if row["path"] == "ReLU"} == {"activations"}


def test_a_long_loop_without_gradients_forgets_no_module():
    model, x = nn.Tanh(), torch.ones(1, requires_grad=True)
    with annotate(model), profile(gpu=False) as p:
        first = model(x)
        with torch.no_grad():
            for _ in range(1 << 15):
                model(x)
        first.backward()
    assert counts(p.report)["Tanh (backward)"] == 1


def fail(*_):
    raise ArithmeticError


@pytest.mark.parametrize("phase", ["forward", "backward", "optimizer", "loader"])
def test_an_exception_leaves_nothing_open(phase, paths):
    model = nn.Sequential(nn.Linear(2, 2), Acts(**{phase: fail} if "ward" in phase else {}))
    with annotate(model), profile(gpu=False) as p:
        with pytest.raises(ArithmeticError) as raised:
            for x in DataLoader(torch.ones(1, 2), collate_fn=fail if phase == "loader" else None):
                model(x).sum().backward()
                torch.optim.SGD(model.parameters()).step(fail)
        with opscope.scope("next"):
            assert raised.traceback
    assert paths(p.report)["next"] == 1 and not p.report.open_scopes


def test_gradients_of_gradients_and_a_second_backward_are_unchanged():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))

    def penalty():
        x = torch.ones(2, 3, requires_grad=True)
        y = model(x).sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), model[0].weight, retain_graph=True)
        return [*second, *torch.autograd.grad(y, x), torch.func.vmap(torch.func.jacrev(model))(x)]

    expected = penalty()
    with annotate(model), profile(gpu=False) as p:
        assert_same_bits(penalty(), expected)
    assert counts(p.report)["backward"] == 4 and not p.report.open_scopes


def test_threads_train_side_by_side(transformer, tokens):
    def work():
        for _ in range(10):
            model(tokens).sum().backward()
            time.sleep(0)

    model = transformer()
    with annotate(model), profile(gpu=False) as p:
        threads = [threading.Thread(target=work) for _ in range(3)]
        [it.start() for it in threads]
        [it.join() for it in threads]
    assert counts(p.report)["head (backward)"] == 30 and len(p.report.paths) == len(p.report.rows)


def test_removing_it_restores_pytorch(transformer, tokens):
    def functions():
        ranges = torch.profiler.record_function
        return [nn.Module.__call__, torch.autograd._engine_run_backward, *vars(ranges).values()]

    before, model, other = functions(), transformer(), nn.ReLU()
    first, second = annotate(model), annotate(other)
    with profile(gpu=False):
        first.remove()
        other(model(tokens))
        assert counts(opscope.take_report()) == {"ReLU": 1}
        second.remove()
        second.remove()
        train(model, tokens)
        assert not opscope.take_report().rows
    assert functions() == before


def test_a_second_annotation_renames_until_it_is_removed():
    model = nn.Sequential(nn.ReLU())
    with annotate(model), profile(gpu=False) as p:
        with annotate(model, name="again"):
            model(torch.ones(1))
        model(torch.ones(1))
    assert counts(p.report) == {"again": 1, "again.0": 1, "Sequential": 1, "0": 1}
    assert "operators=True" in str(p.report) and not p.report.warnings


def test_an_optimizer_that_calls_its_parent_counts_once():
    class Clipped(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model = nn.Linear(2, 2)
    torch.optim.SGD(model.parameters())
    optimizer = Clipped(model.parameters())
    with annotate(model), profile(gpu=False) as p:
        for _ in range(3):
            optimizer.step()
    assert counts(p.report) == {"optimizer.Clipped.step": 3}


@pytest.mark.parametrize(("steps_itself", "updates"), [(False, 1), (True, 1), (True, 2)])
def test_an_optimizers_step_advances_the_schedule_unless_the_program_does(steps_itself, updates):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    with annotate(model), profile(gpu=False, schedule=(3, 2, 1)) as p:
        for step in range(8):
            with opscope.scope(f"step {step}"):
                model(torch.ones(2)).sum().backward()
            for _ in range(updates):
                optimizer.step()
            if steps_itself:
                p.step()
    assert {name for name in counts(p.report) if name.startswith("step")} == {"step 3", "step 4"}
    assert counts(p.report)["optimizer.SGD.step"] == 2 * updates


def test_an_older_pytorch_is_refused_and_left_as_it_is(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.6.0+cpu")
    before = nn.Module.__call__
    with pytest.raises(RuntimeError, match=r"2\.7 or later, not 2\.6\.0"):
        annotate(nn.ReLU())
    assert nn.Module.__call__ is before


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_annotated_model_saves_copies_scripts_and_exports():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), torch.rand(3, 2)
    with annotate(model), profile(gpu=False):
        expected = model(x).detach()
        torch.save(model, saved := io.BytesIO())
        assert b"opscope" not in saved.getvalue()
        copies = [
            torch.load(io.BytesIO(saved.getvalue()), weights_only=False),
            copy.deepcopy(model),
            *([torch.jit.script(model), torch.jit.trace(model, x)] if HAS_TORCHSCRIPT else []),
            torch.fx.symbolic_trace(model),
            torch.export.export(model, (x,)).module(),
        ]
        assert_same_bits([it(x).detach() for it in copies], [expected] * len(copies))


def test_it_keeps_no_model_and_no_graph_alive(transformer, tokens):
    model = transformer()
    gc.disable()
    try:
        with annotate(model), profile(gpu=False):
            output = model(tokens)
            watched = [weakref.ref(it) for it in (model, model.embed.weight)]
            del model, output
            assert [it() for it in watched] == [None, None]
    finally:
        gc.enable()


def test_freeing_the_graph_of_a_long_loop_does_not_overflow_the_stack(script):
    done = script("""
        import opscope, torch
        cell, state = torch.nn.LSTMCell(2, 2), None
        with opscope.torch.annotate(cell), opscope.profile(gpu=False) as p:
            for _ in range(16_000):
                state = cell(torch.ones(1, 2), state)
            state[0].sum().backward()
            del state
        print(p.report.row("LSTMCell (backward)")["count"])
    """)
    assert done.stdout == "16000\n"


def test_an_output_may_be_a_dict_that_hides_its_methods():
    class Output(dict):
        values = None

    class Critic(nn.Module):
        def forward(self, x):
            return Output(values=2 * x)

    with annotate(critic := Critic()), profile(gpu=False) as p:
        critic(torch.ones((), requires_grad=True))["values"].backward()
    assert counts(p.report)["Critic (backward)"] == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")
def test_a_scripted_model_is_timed_as_a_whole():
    model = torch.jit.script(nn.Sequential(nn.ReLU()))
    with annotate(model, name="m"), profile(gpu=False) as p:
        model(torch.ones(1))
    assert counts(p.report) == {"m": 1}


def test_two_models_with_the_same_modules_have_rows_of_their_own():
    first, second = nn.Sequential(nn.ReLU()), nn.Sequential(nn.ReLU())
    with annotate(first), annotate(second), profile(gpu=False) as p:
        first(second(second(torch.ones(1))))
    assert counts(p.report) == {"Sequential": 1, "0": 1, "Sequential 2": 2, "Sequential 2.0": 2}


def test_two_models_that_are_given_one_name_are_warned_of():
    first, second = nn.Sequential(nn.ReLU()), nn.Sequential(nn.ReLU())
    with annotate(first, name="actor"):
        with pytest.warns(RuntimeWarning, match="'actor' too.*name of its own"):
            annotate(second, name="actor").remove()
        annotate(second, name="critic").remove()


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match=r"torch\.nn\.Module, not function"):
        annotate(fail)


def test_a_timed_module_stands_in_a_sequential():
    linear, x = nn.Linear(2, 2), torch.rand(3, 2)
    model = nn.Sequential(opscope.profile_op(linear).to("cpu").train(), nn.ReLU())
    assert list(model.state_dict()) == ["0.weight", "0.bias"] and "Linear(in_" in repr(model)
    model.double().float().eval().load_state_dict(model.state_dict())
    assert not linear.training
    torch.save(model, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    expected = linear(x).relu()
    with profile(gpu=False) as p:
        results = [it(x) for it in (model, copy.deepcopy(model), loaded)]
        results[0].sum().backward()
    assert_same_bits(results, [expected] * 3)
    assert counts(p.report) == {"Linear": 3} and linear.weight.grad is not None


WORKERS = """
    import sys, opscope, torch

    class Items:
        def __len__(self):
            return 40

        @opscope.profile_op("item")
        def __getitem__(self, index):
            return index

    with opscope.profile(gpu=False, dir=sys.argv[1] or None) as p:
        loader = torch.utils.data.DataLoader(Items(), num_workers=2, persistent_workers=True)
        assert len(list(loader)) == 40
        if sys.argv[2] == "terminated":
            torch._C._remove_worker_pids(id(loader._iterator))
            loader._iterator._worker_pids_set = False
            for worker in loader._iterator._workers:
                worker.terminate()
                worker.join()
        del loader
    print(p.report.warnings)
"""


@pytest.mark.parametrize("end", ["joined", "terminated"])
def test_forked_workers_are_counted_exactly_in_a_live_folder(script, end):
    assert script(WORKERS, "live", end).stdout == "[]\n"
    assert opscope.load("live").row("item")["count"] == 40


def test_without_a_folder_the_report_says_that_workers_are_missing(script):
    assert "its children were not recorded" in script(WORKERS, "", "joined").stdout
