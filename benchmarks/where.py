"""How long `rangesvc where` takes, start-up included, on one busy host and on a large job's files."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness

PROCESSES, RANKS, RANKS_PER_HOST, HUNG = 64, 10_000, 8, 5
RANK = f"""
import os, sys, rangesvc
from rangesvc import annotate
for step in rangesvc.steps(range(400)):
    with annotate("fetch"):
        if step == 399 and os.environ["RANK"] == "{HUNG}":
            print(flush=True), sys.stdin.read()
    for layer in range(300):
        with annotate(f"layer {{layer}}"):
            pass
    with annotate("backward"), annotate("DDP.wait"):
        if step == 399:
            print(flush=True), sys.stdin.read()
"""


def _where(folder, *arguments):
    environment = {**harness.clean_environment(), "RANGE_LIVE": folder}
    command = [sys.executable, "-m", "rangesvc", "where", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def _cells(folder, *arguments):
    def trial(*options):
        began = time.perf_counter()
        _where(folder, *arguments, *options)
        return time.perf_counter() - began

    assert f"The others wait for rank {HUNG}." in _where(folder, *arguments)
    times = harness.fastest({"text": trial, "json": lambda: trial("--json")}, rounds=5)
    return [*(f"{each:.2f}" for each in times.values()), "met" if max(times.values()) < 1 else "MISSED"]


def _write_hosts(folder, document):
    """A file for each host, made of the real processes' entries."""
    waiting, hung = (document["processes"][rank] for rank in (0, HUNG))
    for first in range(0, RANKS, RANKS_PER_HOST):
        about = {"host": f"node{first}", "run": f"node{first}:1", "job_size": RANKS}
        processes = [
            {**(hung if rank == HUNG else waiting), **about, "rank": rank, "pid": 100 + rank}
            for rank in range(first, first + RANKS_PER_HOST)
        ]
        path = Path(folder, f"node{first}.json")
        path.write_text(json.dumps({**document, "processes": processes}))
        yield path


def report():
    with TemporaryDirectory(dir="/dev/shm") as folder, ExitStack() as ranks:
        for rank in range(PROCESSES):
            variables = {"RANGE_LIVE": folder, "RANK": str(rank), "WORLD_SIZE": str(PROCESSES)}
            child = subprocess.Popen(
                [sys.executable, "-c", RANK],
                env={**harness.clean_environment(), **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            ranks.enter_context(child)
            ranks.callback(child.kill)
            child.stdout.readline()
        time.sleep(1.5)  # until the last rank counts as stuck
        files = list(_write_hosts(folder, json.loads(_where(folder, "--json"))))
        harness.print_table(
            "`rangesvc where`",
            ["case", "text, s", "`--json`, s", "under 1 s"],
            [
                (f"{PROCESSES} live processes, of 300 paths each", lambda: _cells(folder)),
                (f"{RANKS:,} ranks, in {len(files):,} files", lambda: _cells(folder, *files)),
            ],
        )
