"""Compares a sampled trace's exports with its report.

The arguments are the folder that `.ci/samples` has filled, `go`, and Perfetto's query tool.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import duckdb


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(what: str, found: object, expected: object) -> None:
    print(f"{what}: {found}")
    if found != expected:
        sys.exit(f"{what}: expected {expected}")


def main(folder: Path, go: str, perfetto: str) -> None:
    report = json.loads((folder / "report.json").read_text())
    samples = report["sampling"]["samples"]
    matmul = next(row for row in report["rows"] if row["name"] == "matmul")
    kernel = next(it for it in matmul["functions"] if it["name"] == "train::kernels::matmul")
    check("matmul has samples", kernel["total_samples"] > 10, True)

    def in_pprof(*options: str) -> int:
        counted = ("-sample_index=samples", "-top", "-nodefraction=0", *options)
        top = output(go, "tool", "pprof", *counted, folder / "run.pprof")
        return int(re.findall(r"accounting for (\d+),", top)[0])

    check("pprof, all", in_pprof(), samples)
    check("pprof, matmul", in_pprof("-tagfocus=operator=^matmul$"), matmul["samples"])
    in_kernel = in_pprof("-tagfocus=operator=^matmul$", "-focus=^train::kernels::matmul$")
    check("pprof, its kernel", in_kernel, kernel["total_samples"])

    rows = f"""select count(*) from '{folder}/run.parquet' as it
        left join '{folder}/run.parquet' as call on it.parent = call.call
        where it.kind = 'sample'"""
    check("Parquet, all", duckdb.sql(rows).fetchall(), [(samples,)])
    in_matmul = duckdb.sql(f"{rows} and call.name = 'matmul'").fetchall()
    check("Parquet, matmul", in_matmul, [(matmul["samples"],)])

    if not Path(perfetto).exists():
        print(f"skipped: {perfetto} is not here")
        return
    query = """select
        (select count(*) from perf_sample where callsite_id is not null) samples,
        (select count(*) from perf_sample s join thread_track using (utid)
            join slice t on t.track_id = thread_track.id
            and s.ts >= t.ts and s.ts < t.ts + t.dur where t.name = 'matmul') in_matmul,
        (select count(*) > 0 from slice where name glob 'asleep*') has_sleeps,
        (select count(*) from stats where severity != 'info' and value > 0) errors"""
    expected = {"samples": samples, "in_matmul": matmul["samples"], "has_sleeps": 1, "errors": 0}
    check("Perfetto", json.loads(output(perfetto, folder / "run.pftrace", query)), [expected])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:4])
