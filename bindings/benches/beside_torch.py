"""Training a transformer on one thread: alone, under opscope, and under `torch.profiler`.

    python beside_torch.py [ROUNDS]

The tools take turns in one process, in shuffled order. Each turn is compared with the two
beside it, which have no tool.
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

STEPS_IN_A_TURN = 3
#: A new recording looks its names up, and touches its histograms and buffers for the first time.
STEPS_TO_WARM_UP = 8
Tool = Callable[[torch.nn.Module], AbstractContextManager[object]]


@contextlib.contextmanager
def under_opscope(model: torch.nn.Module, *, all_of_it: bool, traces: bool) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        opscope.torch.annotate(model, operators=all_of_it, memory=all_of_it),
        opscope.profile(f"{folder}/trace.opscope" if traces else None),
    ):
        yield


def alone(_model: torch.nn.Module) -> AbstractContextManager[object]:
    return contextlib.nullcontext()


WITH_SHAPES = "with shapes, in a trace"
TOOLS: dict[str, Tool] = {
    "nothing, which shows the noise": alone,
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
        for step in range(1, 10_001):
            take_step()
            if step in (100, 1000, 3000, 10_000):
                peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"peak memory after {step} steps, {WITH_SHAPES}: {peak_mib:.1f} MiB")


def print_slowdowns(width: int, tokens: int, rounds: int) -> None:
    model, take_step = training(width, tokens)

    def take_turn(tool: Tool) -> float:
        with tool(model):
            for _ in range(1 if tool is alone else STEPS_TO_WARM_UP):
                take_step()
            return statistics.median(take_step() for _ in range(STEPS_IN_A_TURN))

    plain = [take_turn(alone)]
    slowdowns: dict[str, list[float]] = {name: [] for name in TOOLS}
    for _ in range(rounds):
        for name in random.sample(list(TOOLS), len(TOOLS)):
            seconds = take_turn(TOOLS[name])
            plain += [take_turn(alone)]
            slowdowns[name] += [100 * (seconds / statistics.mean(plain[-2:]) - 1)]
    print(f"\na step of {statistics.median(plain) * 1e3:.1f} ms, over {rounds} rounds:")
    for name, own in slowdowns.items():
        low, median, high = statistics.quantiles(own)
        print(f"  {name:32} {median:+.1f}% (quartiles {low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    random.seed(0)
    print(f"PyTorch {torch.__version__}")
    # This comes first, since `torch.profiler` raises the peak.
    print_growth()
    for sizes in [(32, 8), (128, 60)]:
        print_slowdowns(*sizes, rounds=int(sys.argv[1]) if sys.argv[1:] else 61)
