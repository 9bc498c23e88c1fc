"""Checks that Perfetto finds the same in Chrome traces as in the protobuf exported from them.

Usage: compare_protobuf.py PERFETTO_SQL TRACE...
"""

import gzip
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OPSCOPE = "target/debug/opscope"
# The export makes up ids from here on, for those that Perfetto cannot hold.
FIRST_MADE_UP_ID = 2**31 - 1 - 2**20

QUERIES = {
    "errors": "select name, value from stats where severity != 'info' and value > 0",
    "slices": """select slice.id, slice.name, category, ts, dur, depth, slice.arg_set_id,
          tid, thread.name thread, pid
        from slice
        left join thread_track on thread_track.id = track_id
        left join thread using (utid)
        left join process_track on process_track.id = track_id
        left join process on process.upid = coalesce(thread.upid, process_track.upid)""",
    "arguments": """select arg_set_id, key, value_type,
          coalesce(int_value, real_value, string_value) value
        from args where key glob 'args.*' or key glob 'debug.*'""",
    "flows": "select slice_out, slice_in from flow",
    "counters": """select pid, track.name, ts, value from counter
        join process_counter_track track on track.id = track_id join process using (upid)
        order by ts, counter.id""",
    "processes": "select pid, name from process",
}

Tables = dict[str, list[dict]]


def comparable(cell: object, is_json: bool) -> object:
    """Allows for what Perfetto's JSON importer gets wrong, and its protobuf importer right."""
    if isinstance(cell, float) and not cell.is_integer():
        # It may misread a fraction's last bit.
        mantissa, exponent = math.frexp(cell)
        return math.ldexp(round(mantissa * 2**32), exponent - 32)
    if isinstance(cell, str) and is_json:
        # It leaves some escapes as they are. A NUL ends the string in the query's answer.
        decoded = re.sub(r"\\(u[0-9a-f]{4}|[nrt])", lambda it: json.loads(f'"{it[0]}"'), cell)
        return decoded.split("\0")[0]
    return cell


def load(perfetto_sql: str, trace: Path) -> Tables:
    run = subprocess.run([perfetto_sql, trace, *QUERIES.values()], stdout=subprocess.PIPE)
    lines = run.stdout.splitlines()
    assert run.returncode == 0, f"{trace}: {[line for line in lines if line.startswith(b'{')]}"
    tables = dict(zip(QUERIES, map(json.loads, lines), strict=True))
    assert not tables["errors"], f"{trace}: {tables['errors']}"
    is_json = trace.suffix != ".pftrace"
    for table in tables.values():
        for row in table:
            row.update({column: comparable(cell, is_json) for column, cell in row.items()})
    return tables


def argument_sets(tables: Tables) -> dict[int, set]:
    sets = defaultdict(set)
    for row in tables["arguments"]:
        # From JSON, Perfetto keeps no null or empty value, and takes an integer past 2^63 for a
        # float. From protobuf, it turns a key's dots and brackets into underscores.
        if row["value"] not in ("null", "{}", "[]"):
            key = re.sub(r"[].[]", "_", row["key"].split(".", 1)[1])
            sets[row["arg_set_id"]].add(
                (key, row["value_type"].replace("uint", "real"), row["value"])
            )
    return sets


def facts(tables: Tables, real_ids: set[int], is_own: bool) -> dict[str, Counter]:
    """What must be equal, without the ids that Perfetto or the export made up."""

    def real(number: int | None) -> int | None:
        return number if number in real_ids else None

    def extent(row: dict) -> tuple:
        return (real(row["pid"]), real(row["tid"]), row["thread"], row["ts"], row["dur"])

    # Of two spans with the same times, opscope writes the inner one first, and Perfetto's JSON
    # importer takes it for the outer one. The protobuf has them right, as the command's tests
    # check. So such spans must fill the same depths, in whichever order.
    depths = defaultdict(list)
    for row in tables["slices"]:
        depths[extent(row)].append(row["depth"])
    arguments = argument_sets(tables)
    slices = {
        row["id"]: (
            row["name"] or "[No name]",
            row["category"] or "",
            extent(row),
            tuple(sorted(depths[extent(row)])) if is_own else row["depth"],
            frozenset(arguments[row["arg_set_id"]]),
        )
        for row in tables["slices"]
    }
    series = defaultdict(list)
    for row in tables["counters"]:
        series[real(row["pid"]), row["name"]].append((row["ts"], row["value"]))
    used = {row["pid"] for row in tables["slices"] + tables["counters"]} & real_ids
    return {
        "slices": Counter(slices.values()),
        "flows": Counter((slices[f["slice_out"]], slices[f["slice_in"]]) for f in tables["flows"]),
        "counter values": Counter(
            (track, place, sample)
            for track, samples in series.items()
            for place, sample in enumerate(samples)
        ),
        "processes": Counter(
            (p["pid"], p["name"]) for p in tables["processes"] if p["pid"] in used
        ),
    }


def compare(perfetto_sql: str, trace: Path) -> bool:
    text = gzip.decompress(trace.read_bytes()) if trace.suffix == ".gz" else trace.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        shortened = Path(folder, f"{trace.name}.json")
        exported = shortened.with_suffix(".pftrace")
        # The JSON importer overflows on a fraction of 20 digits, such as 0.00030637254901960784.
        shortened.write_bytes(re.sub(rb"(\.\d{19})\d+", rb"\1", text))
        run = subprocess.run([OPSCOPE, "export", trace, "-o", exported], capture_output=True)
        assert run.returncode == 0, run.stderr
        chrome, protobuf = load(perfetto_sql, shortened), load(perfetto_sql, exported)
    rows = protobuf["slices"] + protobuf["counters"]
    ids = {row.get(key) for row in rows for key in ("pid", "tid")}
    real_ids = {number for number in ids if number and number < FIRST_MADE_UP_ID}
    is_own = b'"opscope"' in text
    expected, found = facts(chrome, real_ids, is_own), facts(protobuf, real_ids, is_own)
    counts = ", ".join(f"{things.total()} {kind}" for kind, things in expected.items())
    lines = [f"{trace.name}: {counts}"]
    for kind in expected:
        for side, extra in [
            ("JSON", expected[kind] - found[kind]),
            ("protobuf", found[kind] - expected[kind]),
        ]:
            if extra:
                lines.append(f"  {extra.total()} {kind} only in the {side}: {min(map(str, extra))}")
    print("\n".join(lines), flush=True)
    return expected == found


def main() -> int:
    perfetto_sql, *traces = sys.argv[1:]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda trace: compare(perfetto_sql, Path(trace)), traces))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
