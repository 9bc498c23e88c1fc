"""The holders of tensors on the CPU."""

import gc
import itertools

import numpy
import opscope
import pytest
import torch
from opscope import memory, profile
from opscope.torch import annotate
from torch import nn
from torch.utils.checkpoint import checkpoint


def by_tag(snapshot):
    sums = {}
    for row in snapshot.rows:
        sums[row["tag"]] = sums.get(row["tag"], 0) + row["bytes"]
    return sums


def peak_bytes(report):
    return sum(row["at_peak_bytes"] for row in report.memory)


def train_step(model, optimizer, x):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_each_byte_is_a_weight_a_gradient_state_or_an_activation(earlier_steps):
    model = nn.Sequential(nn.Linear(64, 32, bias=False), nn.ReLU())
    optimizer, x = torch.optim.SGD(model.parameters(), momentum=0.9), torch.ones(8, 64)
    for _ in range(earlier_steps):
        train_step(model, optimizer, x)
    with annotate(model, memory=True), profile():
        train_step(model, optimizer, x)
        output = model(x)
        held = memory.snapshot()
    weights = 64 * 32 * 4
    expected = dict.fromkeys(["weights", "gradients", "optimizer state"], weights)
    assert by_tag(held) == {**expected, "activations": output.nbytes}
    assert {(row["tag"], row["path"], row["name"]) for row in held.rows} > {
        ("weights", "", "0.weight"),
        ("activations", "Sequential/1", None),
    }


def test_the_peak_is_that_of_torch_profiler():
    gc.collect()
    with (
        annotate(kept := nn.Identity(), memory=True),
        torch.profiler.profile(profile_memory=True) as theirs,
        profile() as p,
    ):
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            train_step(model, optimizer, kept(torch.ones(4, 3, 32, 32)))
    events = [it for it in theirs.profiler.kineto_results.events() if it.name() == "[memory]"]
    changes = [it.nbytes() for it in sorted(events, key=lambda it: it.start_ns())]
    assert peak_bytes(p.report) == max(itertools.accumulate(changes)) > 2**17


def test_a_leak_is_named_with_its_module_and_operator():
    model, kept = nn.Sequential(nn.Linear(256, 256), nn.ReLU()), []
    model[0].register_forward_hook(lambda _module, _x, y: kept.append(y.detach().clone()))
    optimizer, x = torch.optim.AdamW(model.parameters()), torch.ones(1024, 256)
    with annotate(model, operators=True, memory=True), profile(), memory.tag("train"):
        train_step(model, optimizer, x)
        before = memory.snapshot()
        for _ in range(5):
            train_step(model, optimizer, x)
        growth = memory.snapshot().since(before)
    (leak,) = growth.rows
    assert (leak["bytes"], leak["blocks"], leak["tag"]) == (5 << 20, 5, "train:activations")
    assert leak["path"].startswith("Sequential/0/aten::clone") and "+5.00 MiB" in str(growth)


def test_what_a_checkpoint_computes_again_is_an_activation():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    with annotate(model, memory=True), profile() as p:
        checkpoint(model, torch.ones(64, 8), use_reentrant=False).sum().backward()
    assert {row["tag"] for row in p.report.memory if "(recompute)" in row["path"]} == {
        "activations"
    }


def test_weights_that_the_allocator_never_had_are_freed_too():
    model = nn.Linear(8, 8, bias=False)
    model.weight = nn.Parameter(torch.from_numpy(numpy.ones((8, 8), "float32")))
    with annotate(model, memory=True), profile():
        model(torch.ones(8))
        assert by_tag(memory.snapshot()) == {"weights": 256}
        del model
        assert not memory.snapshot().rows


def test_blocks_are_freed_after_the_annotation_and_a_later_recording_has_none():
    model = nn.ReLU()
    with profile():
        with annotate(model, memory=True):
            output = model(torch.ones(8))
        del output
        assert not memory.snapshot().rows and opscope.report().memory
    with profile() as p:
        model(torch.ones(8))
    assert "Memory" not in str(p.report)


def test_running_out_of_memory_raises_as_before():
    with (
        annotate(model := nn.ReLU(), memory=True),
        profile(),
        pytest.raises(RuntimeError, match="alloc"),
    ):
        model(torch.empty(1 << 58))
