"""Checks the Parquet export with DuckDB, and runs the manual's queries on it.

Usage: check_parquet.py FOLDER, where the main job left trace-0.json and trace-1.opscope.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import duckdb

OPSCOPE = Path("target/debug/opscope").resolve()
MANUAL = Path("docs/export.md").read_text()
TRACES = ["trace-0.json", "trace-1.opscope"]
# Everything that is needed is built in, so nothing is to be downloaded.
DATABASE = duckdb.connect(config={"autoinstall_known_extensions": False})


def opscope(*arguments: str) -> bytes:
    return subprocess.check_output([OPSCOPE, *arguments])


def rows(query: str) -> list[tuple]:
    return DATABASE.sql(query).fetchall()


def check_columns() -> None:
    documented = re.findall(r"^\| `(\w+)` \| (text|integer)", MANUAL, re.M)
    types = {"VARCHAR": "text", "BIGINT": "integer"}
    found = [(name, types[kind]) for name, kind, *_ in rows("describe 'calls.parquet'")]
    assert found == documented, (found, documented)


def check_figures() -> None:
    counts, self_times = Counter(), Counter()
    # Parquet rounds each end of a span to a nanosecond, as JSON does and a native file does not.
    opscope("export", *TRACES, "-o", "all.json")
    for row in json.loads(opscope("report", "all.json", "-f", "json", "--from-events"))["rows"]:
        counts[row["domain"], row["name"]] += row["count"]
        self_times[row["domain"], row["name"]] += row["self_ns"]
    found = rows("""select domain, name, count(*), sum(self_ns)
        from 'calls.parquet' where kind != 'gpu' group by all""")
    found = {(domain, name): (count, ns) for domain, name, count, ns in found}
    expected = {key: (counts[key], self_times[key]) for key in +counts}
    assert len(expected) > 5 and found == expected, set(found.items()) ^ set(expected.items())
    print(f"{len(found)} names have the report's counts and self times")


def check_links(file: str) -> int:
    """Gives the number of calls."""
    [(calls, numbers, parents, ranks, pids, bad_args)] = rows(f"""select count(*),
        count(distinct call), count(parent), list(distinct rank), count(distinct pid),
        count(*) filter (not json_valid(args)) from '{file}'""")
    assert calls == numbers and parents > 0 and bad_args == 0, (calls, numbers, parents, bad_args)
    assert set(ranks) <= {0, 1} and len(ranks) == pids, (ranks, pids)
    for link in ("parent", "released_by"):
        strays = rows(f"""select a.call from '{file}' a left join '{file}' b on b.call = a.{link}
            where a.{link} is not null and b.rank is distinct from a.rank""")
        assert not strays, f"{file}: the {link} of {strays[:5]} is missing, or of another rank"
    return calls


def check_tree() -> None:
    """With no recursion and no `bind_each`, each path is its parent's and one more name."""
    strays = rows("""select a.path, b.path from 'calls.parquet' a
        left join 'calls.parquet' b on b.call = a.parent
        where a.path != concat_ws('/', b.path, a.name) or b.start_ns > a.start_ns""")
    assert not strays, f"{len(strays)} calls are not under their parents: {strays[:5]}"
    early = rows("""select a.name, b.name from 'calls.parquet' a
        join 'calls.parquet' b on b.call = a.released_by where b.start_ns > a.start_ns""")
    assert not early, f"{len(early)} calls began before those that released them: {early[:5]}"
    ranks = rows("select distinct rank from 'calls.parquet' where released_by is not null")
    assert len(ranks) == 2, ranks


def check_timeline() -> None:
    """Each rank's steps begin when they do in the merged JSON."""
    events = json.loads(opscope("export", *TRACES, "-o", "-"))
    expected = sorted(round(event["ts"] * 1000) for event in events if event["name"] == "step")
    found = rows("select start_ns from 'calls.parquet' where name = 'step' order by all")
    assert expected and [start for (start,) in found] == expected
    assert rows("select distinct rank from 'calls.parquet' order by all") == [(0,), (1,)]


def check_window() -> None:
    [(start, end)] = rows("""select quantile_disc(start_ns, 0.2), quantile_disc(start_ns, 0.3)
        from 'calls.parquet'""")
    opscope("export", *TRACES, "--from", f"{start}ns", "--to", f"{end}ns", "-o", "window.parquet")
    columns = "name, pid, tid, start_ns, duration_ns, self_ns"
    expected = rows(f"""select {columns} from 'calls.parquet' where start_ns < {end}
        and (start_ns + duration_ns > {start} or start_ns = {start}) order by all""")
    assert rows(f"select {columns} from 'window.parquet' order by all") == expected
    print(f"a window has its {check_links('window.parquet')} calls")


def check_manual() -> None:
    queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.S)
    assert len(queries) == 3, queries
    for query in queries:
        assert rows(query), f"no rows from {query}"
        DATABASE.sql(query).limit(3).show()


os.chdir(sys.argv[1])
opscope("export", *TRACES, "-o", "calls.parquet")
check_columns()
print(f"DuckDB {duckdb.__version__} reads {check_links('calls.parquet')} calls")
check_tree()
check_timeline()
check_window()
check_manual()
check_figures()
