"""The wheel beside PyTorch, on a real GPU. Each case runs in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import opscope
import torch

PRODUCTS = 20


def multiply() -> float:
    x = torch.ones(4096, 4096, device="cuda")
    with opscope.scope("products"):
        for _ in range(PRODUCTS):
            y = x @ x
    with opscope.scope("read_back"):
        return float(y[0, 0].item())


def products_seen(stored: dict[str, Any]) -> int:
    kernels = stored.get("gpu", {}).get("kernels", [])
    kernels = [it for it in kernels if it["domain"] == "gpu_kernel"]
    launchers = [launcher for kernel in kernels for launcher in kernel.get("launchers", [])]
    return sum(it["count"] for it in launchers if it["name"] == "products")


def recorded(work: Callable[[], object]) -> opscope.Report:
    with opscope.profile() as p:
        work()
    return p.report


def is_whole(report: opscope.Report) -> bool:
    has_warning = any(it.startswith(("GPU", "another tool")) for it in report.warnings)
    return products_seen(json.loads(report.to_json())) == PRODUCTS and not has_warning


def torchs_own_ms() -> float:
    """The time of the products, as `torch.profiler` sees it."""
    with torch.profiler.profile() as theirs:
        multiply()
    times = [it.device_time_total for it in theirs.key_averages() if it.key == "aten::mm"]
    return float(sum(times)) / 1e3


def alone() -> str:
    multiply()
    report = recorded(multiply)
    assert is_whole(report), report
    ours, read_back = report.row("products")["gpu_ns"] / 1e6, report.row("read_back")
    assert read_back["waited_ns"] > 10 * read_back["self_ns"], report
    theirs = torchs_own_ms()
    assert abs(ours / theirs - 1) < 0.05, (ours, theirs)
    return f"the products took {ours:.2f} ms, and {theirs:.2f} by torch.profiler afterwards"


def after_torchs_profiler() -> str:
    assert torchs_own_ms() > 0
    report = recorded(multiply)
    assert is_whole(report) or report.warnings, report
    return "whole" if is_whole(report) else report.warnings[0]


def inside_torchs_profiler() -> str:
    multiply()
    with torch.profiler.profile():
        report = recorded(multiply)
    assert is_whole(report) or report.warnings, report
    return "whole" if is_whole(report) else report.warnings[0]


def round_torchs_profiler() -> str:
    multiply()
    with opscope.profile() as p:
        theirs = torchs_own_ms()
    assert is_whole(p.report) or p.report.warnings, p.report
    outcome = "whole" if is_whole(p.report) else p.report.warnings[0]
    return f"{outcome}; torch.profiler saw {theirs:.2f} ms"


def graphs_and_workers() -> str:
    graph, x = torch.cuda.CUDAGraph(), torch.ones(1024, device="cuda")
    with opscope.profile() as p:
        with torch.cuda.graph(graph):
            x.add_(1)
        batches: Any = torch.ones(PRODUCTS, 8)
        for _ in torch.utils.data.DataLoader(batches, num_workers=2, pin_memory=True):
            with opscope.scope("products"):
                graph.replay()
    assert is_whole(p.report) and x[0].item() == 1 + PRODUCTS, p.report
    return "each replay has its owner"


def until_the_exit() -> str:
    environment = {**os.environ, "OPSCOPE_REPORT": "at-exit.json"}
    subprocess.run([sys.executable, __file__, "multiply"], env=environment, check=True)
    stored = json.loads(Path("at-exit.json").read_text())
    assert products_seen(stored) == PRODUCTS and not stored.get("unfinished"), stored
    return "whole"


def run_alone(case: Callable[[], str]) -> bool:
    ran = subprocess.run([sys.executable, __file__, case.__name__], capture_output=True, text=True)
    outcome = ran.stdout.strip() if ran.returncode == 0 else f"FAILED with {ran.returncode}"
    print(f"{ran.stderr}= {case.__name__.replace('_', ' ')}: {outcome}")
    return ran.returncode == 0


def main() -> int:
    if len(sys.argv) > 1:
        print(globals()[sys.argv[1]]())
        return 0
    print(f"= PyTorch {torch.__version__}")
    # The first compares times, and so must have the GPU to itself.
    passed = [run_alone(alone)]
    others = [
        after_torchs_profiler,
        inside_torchs_profiler,
        round_torchs_profiler,
        graphs_and_workers,
        until_the_exit,
    ]
    with ThreadPoolExecutor() as pool:
        passed += pool.map(run_alone, others)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
