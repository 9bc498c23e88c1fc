"""Times `opscope explain` beside HolisticTraceAnalysis, and compares their GPU figures.

Usage: holistic.py OPSCOPE TRACE, where TRACE is PyTorch's.
The trace is repeated until it has 100,000 events.
"""

import gzip
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hta.trace_analysis import TraceAnalysis  # type: ignore[import-not-found]

EVENTS = 100_000
ROUNDS = 3
IDS = ("correlation", "External id")


def repeated(path: Path) -> dict[str, Any]:
    trace: dict[str, Any] = json.loads(gzip.decompress(path.read_bytes()))
    spans = [it for it in trace["traceEvents"] if it["ph"] == "X" and it["cat"] != "Trace"]
    length = max(it["ts"] + it["dur"] for it in spans) - min(it["ts"] for it in spans) + 1000
    id_step = max(it.get("args", {}).get(key, 0) for it in spans for key in IDS)
    events = [it for it in trace["traceEvents"] if it["ph"] == "M"]
    for copy in range(EVENTS // len(spans) + 1):
        for span in spans:
            args = {k: v + copy * id_step if k in IDS else v for k, v in span["args"].items()}
            # HolisticTraceAnalysis leaves out the last profiler step, so these get another name.
            name = span["name"].replace("ProfilerStep#", "step ")
            events.append({**span, "name": name, "ts": span["ts"] + copy * length, "args": args})
    return {**trace, "traceEvents": events}


def with_hta(folder: Path) -> list[float]:
    """The idle and compute time in microseconds, after the analyses that `explain` covers."""
    analysis = TraceAnalysis(trace_dir=str(folder))
    times = analysis.get_temporal_breakdown(visualize=False)
    analysis.get_comm_comp_overlap(visualize=False)
    analysis.get_idle_time_breakdown(visualize=False)
    return [float(times[key].iloc[0]) for key in ("idle_time(us)", "compute_time(us)")]


def with_opscope(command: str, path: Path) -> list[float]:
    gpu = json.loads(subprocess.check_output([command, "explain", path, "-f", "json"]))["gpus"][0]
    return [gpu[key] / 1000 for key in ("idle_ns", "compute_ns")]


def main() -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        path, trace = Path(name) / "rank0.json", repeated(Path(sys.argv[2]))
        path.write_text(json.dumps(trace, indent=1))
        seconds: tuple[list[float], list[float]] = ([], [])
        for _ in range(ROUNDS):
            start = time.perf_counter()
            ours = with_opscope(sys.argv[1], path)
            middle = time.perf_counter()
            theirs = with_hta(path.parent)
            seconds[0].append(middle - start)
            seconds[1].append(time.perf_counter() - middle)
        our_time, their_time = map(statistics.median, seconds)
    print(f"{len(trace['traceEvents'])} events; idle and compute: {ours} and {theirs}")
    print(f"opscope {our_time:.3f} s, HTA {their_time:.2f} s: {their_time / our_time:.1f} times")
    if ours != theirs:
        sys.exit("the figures differ")


if __name__ == "__main__":
    main()
