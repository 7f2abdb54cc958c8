"""Stands in for rocprofv3. It preloads a witness, and writes a database of each process's ranges."""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing

from tests import witnesses

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("marker-trace", "hip-runtime-trace", "kernel-trace", "memory-copy-trace", "selected-regions"):
    parser.add_argument(f"--{flag}", action="store_true", required=True)
parser.add_argument("--output-format", choices=["rocpd"])
parser.add_argument("--output-directory")
parser.add_argument("--output-file")
parser.add_argument("command", nargs="+")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    witness = witnesses.roctx_sdk(folder)
    variables = {name: str(value) for name, value in witness.env.items()}
    child = subprocess.Popen(
        options.command, env={**os.environ, **variables, "ROCPROF_SELECTED_REGIONS": "1"}
    )
    code = child.wait()
    calls = witness.calls()

regions, stacks, is_resumed = {child.pid: []}, defaultdict(list), defaultdict(bool)
for index, call in enumerate(calls):
    time, stack = 1_000_000 * (index + 1), stacks[call.pid, call.thread]
    if call.call in ("pause", "resume"):
        is_resumed[call.pid] = call.call == "resume"
    elif call.call == "push":
        stack.append((call.name, time))
    elif call.call in ("pop", "mark") and is_resumed[call.pid]:
        name, start = stack.pop() if call.call == "pop" else (call.name, time)
        function = "roctxThreadRangeA" if call.call == "pop" else "roctxMarkA"
        kind, message = ("MARKER_CORE_RANGE_API", function), json.dumps({"message": name})
        row = (str(call.pid), call.pid, call.thread, *kind, start, time, index, message)
        regions.setdefault(call.pid, []).append(row)
for pid, rows in regions.items():
    name = options.output_file.replace("%pid%", str(pid))
    with closing(sqlite3.connect(f"{options.output_directory}/{name}_results.db")) as database, database:
        database.execute(
            "CREATE TABLE regions (guid, pid, tid, category, name, start, end, stack_id, extdata)"
        )
        database.executemany("INSERT INTO regions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
sys.exit(code)
