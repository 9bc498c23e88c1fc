"""Training a transformer on one thread: alone, under opscope, and under `torch.profiler`.

    python beside_torch.py [ROUNDS]

The tools take turns in one process, in shuffled order. A slowdown is taken within each round.
"""

import contextlib
import random
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import opscope
import torch

STEPS_IN_A_TURN = 5
Tool = Callable[[torch.nn.Module], AbstractContextManager[object]]


@contextlib.contextmanager
def under_opscope(model: torch.nn.Module, *, all_of_it: bool, traces: bool) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        opscope.torch.annotate(model, operators=all_of_it, memory=all_of_it),
        opscope.profile(f"{folder}/trace.opscope" if traces else None),
    ):
        yield


WITH_SHAPES = "with shapes, in a trace"
TOOLS: dict[str, Tool] = {
    "alone": lambda _: contextlib.nullcontext(),
    "modules": lambda it: under_opscope(it, all_of_it=False, traces=False),
    "with operators and memory": lambda it: under_opscope(it, all_of_it=True, traces=False),
    WITH_SHAPES: lambda it: under_opscope(it, all_of_it=True, traces=True),
    "torch.profiler, with all three": lambda _: torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True, profile_memory=True
    ),
}


def training(width: int, tokens: int) -> tuple[torch.nn.Module, Callable[[], float]]:
    """A model, and a function that takes a step and gives its seconds."""
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.rand(8, tokens, width)

    def take_step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return time.perf_counter() - began

    return model, take_step


def print_growth() -> None:
    model, take_step = training(32, 8)
    with TOOLS[WITH_SHAPES](model):
        for step in range(1, 3001):
            take_step()
            if step in (100, 1000, 3000):
                peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"peak memory after {step} steps, {WITH_SHAPES}: {peak_mib:.1f} MiB")


def print_slowdowns(width: int, tokens: int, rounds: int) -> None:
    model, take_step = training(width, tokens)
    seconds: dict[str, list[float]] = {name: [] for name in TOOLS}
    for _ in range(rounds):
        for name in random.sample(list(TOOLS), len(TOOLS)):
            with TOOLS[name](model):
                # The first step of a recording looks its names up.
                take_step()
                seconds[name] += [statistics.median(take_step() for _ in range(STEPS_IN_A_TURN))]
    alone = seconds.pop("alone")
    print(f"\na step of {statistics.median(alone) * 1e3:.1f} ms, over {rounds} rounds:")
    for name, own in seconds.items():
        slowdowns = [100 * (it / plain - 1) for it, plain in zip(own, alone, strict=True)]
        low, median, high = statistics.quantiles(slowdowns)
        print(f"  {name:32} {median:+.1f}% (quartiles {low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    random.seed(0)
    print(f"PyTorch {torch.__version__}")
    # This comes first, since `torch.profiler` raises the peak.
    print_growth()
    for sizes in [(32, 8), (128, 48)]:
        print_slowdowns(*sizes, rounds=int(sys.argv[1]) if sys.argv[1:] else 31)
