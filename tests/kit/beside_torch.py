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


def faults(report: opscope.Report) -> list[str]:
    starts = ("GPU", "another tool", "buffers from", "the GPU's clock was at least")
    return [it for it in report.warnings if it.startswith(starts)]


def is_whole(report: opscope.Report) -> bool:
    return products_seen(json.loads(report.to_json())) == PRODUCTS and not faults(report)


def whole_or_warned(report: opscope.Report) -> str:
    assert is_whole(report) or faults(report), report
    return "whole" if is_whole(report) else faults(report)[0]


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
    return whole_or_warned(report)


def inside_torchs_profiler() -> str:
    multiply()
    with torch.profiler.profile():
        report = recorded(multiply)
    return whole_or_warned(report)


def round_torchs_profiler() -> str:
    multiply()
    with opscope.profile() as p:
        theirs = torchs_own_ms()
    return f"{whole_or_warned(p.report)}; torch.profiler saw {theirs:.2f} ms"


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


def layers() -> str:
    """Autograd runs a device's backward pass on a thread of its own."""
    nn = torch.nn
    model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(inplace=True), nn.Linear(2048, 2048))
    x = torch.ones(2048, 2048, device="cuda", requires_grad=True)
    opscope.torch.annotate(model.cuda())
    report = recorded(lambda: [model(x).sum().backward() for _ in range(PRODUCTS)])
    counts = {it["path"]: it["count"] for it in report.paths}
    assert counts["backward/Sequential (backward)/2 (backward)"] == PRODUCTS, report.tree()
    forward, backward = (report.row(it)["gpu_ns"] / 1e6 for it in ("2", "2 (backward)"))
    assert 1.3 < backward / forward < 3 and not report.open_scopes, report
    assert json.loads(report.to_json())["gpu"]["unattributed_ns"] < 1e6, report
    return f"a linear layer's kernels took {forward:.2f} ms forward, and {backward:.2f} backward"


def backward_with_no_annotation() -> str:
    x = torch.ones(2048, 2048, device="cuda", requires_grad=True)
    (x @ x).sum().backward()
    with opscope.profile() as p, opscope.scope("step"):
        (x @ x).sum().backward()
        torch.cuda.synchronize()
    unattributed = json.loads(p.report.to_json())["gpu"]["unattributed_ns"]
    assert unattributed == 0 < p.report.row("step")["gpu_ns"], p.report
    return "every kernel has an owner"


def tensors() -> str:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 2048))
    with opscope.torch.annotate(model, memory=True), opscope.profile() as p:
        optimizer = torch.optim.AdamW(model.cuda().parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(4096, 2048, device="cuda")).sum().backward()
            optimizer.step()
    devices = json.loads(p.report.to_json())["memory"]["devices"]
    (ours,) = (it for it in devices if it["device"] == "cuda:0")
    weights = sum(it["live_bytes"] for it in ours["holders"] if it.get("tag") == "weights")
    assert weights == sum(it.nbytes for it in model.parameters()), p.report
    # cuBLAS takes a little from the driver itself.
    extra = ours["peak_bytes"] - torch.cuda.max_memory_allocated()
    assert 0 <= extra < 32 << 20 and "Pool::grow" not in str(p.report), (extra, p.report)
    return f"the peak is {ours['peak_bytes']} bytes, {extra} more than PyTorch's own"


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
    # These compare times, and so must have the GPU to themselves.
    passed = [run_alone(alone), run_alone(layers)]
    others = [
        after_torchs_profiler,
        inside_torchs_profiler,
        round_torchs_profiler,
        graphs_and_workers,
        backward_with_no_annotation,
        tensors,
        until_the_exit,
    ]
    with ThreadPoolExecutor() as pool:
        passed += pool.map(run_alone, others)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
