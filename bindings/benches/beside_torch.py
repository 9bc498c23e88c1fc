"""Training a small transformer: alone, under opscope, and under `torch.profiler` with modules on.

    python beside_torch.py [STEPS [ROUNDS]]

Each run is a process of its own, with one thread, and the tools take turns. Figures are medians.
`torch.profiler` needs about 10 MiB for each step, so the default of 1,000 takes over 10 GiB.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

import opscope
import torch

WARM_UP = 20
#: Trains, and gives a function that finishes the profile and makes its table.
Tool = Callable[[torch.nn.Module, Callable[[], None]], Callable[[], str]]


def alone(_model: torch.nn.Module, train: Callable[[], None]) -> Callable[[], str]:
    train()
    return str


def under_opscope(model: torch.nn.Module, train: Callable[[], None]) -> Callable[[], str]:
    opscope.torch.annotate(model)
    profile = opscope.profile(gpu=False).start()
    train()
    return lambda: str(profile.stop())


def under_torch(_model: torch.nn.Module, train: Callable[[], None]) -> Callable[[], str]:
    # In eager mode its events name modules only with `with_stack`, which would slow it much more.
    profile = torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], with_modules=True
    )
    profile.start()
    train()

    def table() -> str:
        profile.stop()
        return str(profile.key_averages().table())

    return table


TOOLS: dict[str, Tool] = {"alone": alone, "opscope": under_opscope, "torch.profiler": under_torch}


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(tool: str, steps: int) -> dict[str, float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.rand(8, 32, 64)
    figures = {}

    def take_step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return (time.perf_counter() - began) * 1e3

    def take_steps(count: int) -> list[float]:
        return [take_step() for _ in range(count)]

    def train() -> None:
        times = take_steps(steps // 10)
        early_mib = peak_mib()
        times += take_steps(steps - steps // 10)
        figures["mean step, ms"] = statistics.mean(times)
        # Other machines on the host slow many steps down, but seldom the fastest tenth.
        figures["p10 step, ms"] = statistics.quantiles(times, n=10)[0]
        figures["growth after a tenth, MiB"] = peak_mib() - early_mib

    take_steps(WARM_UP)
    make_table = TOOLS[tool](model, train)
    began = time.perf_counter()
    make_table()
    figures["time to a table, s"] = time.perf_counter() - began
    return {**figures, "peak memory, MiB": peak_mib()}


def main(steps: str = "1000", rounds: str = "3") -> None:
    runs: dict[str, list[dict[str, float]]] = {tool: [] for tool in TOOLS}
    for _ in range(int(rounds)):
        for tool, results in runs.items():
            printed = subprocess.check_output([sys.executable, __file__, tool, steps])
            results.append(json.loads(printed))
    for results in runs.values():
        for result, plain in zip(results, runs["alone"], strict=True):
            for step in ("mean step", "p10 step"):
                result[f"slowdown of the {step}"] = result[f"{step}, ms"] / plain[f"{step}, ms"]

    print(f"PyTorch {torch.__version__:20}", *(f"{tool:>15}" for tool in TOOLS))
    for figure in runs["alone"][0]:
        medians = (statistics.median(it[figure] for it in results) for results in runs.values())
        print(f"{figure:28}", *(f"{median:15.3f}" for median in medians))


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in TOOLS:
        warnings.simplefilter("ignore")
        print(json.dumps(run(sys.argv[1], int(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
