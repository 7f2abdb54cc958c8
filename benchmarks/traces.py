"""`summary` and `annotate` on a real Kineto trace, tiled to two sizes, beside `json` and HTA.

RANGESVC_BENCH_TRACE names the trace to tile, and RANGESVC_BENCH_HTA a Python with HolisticTraceAnalysis.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ROOT, Unavailable, clean_environment, fastest, print_table
from rangesvc.trace.readers.json import JsonStream

SAMPLE = ROOT.parent / "shared/traces/kineto-cuda-graph/eager_twin_of_manual_capture.json.gz"
SIZES_MB = (40, 400)
ROUNDS = 3

LOAD = "import json, sys; trace = json.load(open(sys.argv[1]))"
LOAD_AND_DUMP = f"{LOAD}; json.dump(trace, open(sys.argv[2], 'w'))"
HTA_LOAD = "import sys; from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=sys.argv[1])"

_SHIFTED = re.compile(rb'("(?:ts|id|correlation|External id)": ?|ProfilerStep#)([1-9]\d*)')


def tile(source, target, size):
    """Repeats a trace's events up to `size` bytes, each copy later in time and with ids of its own."""
    stream = JsonStream(source)
    parts = _SHIFTED.split(b",".join(batch.data for batch in stream.batches(dict)))
    keys, numbers = parts[1::3], [int(number) for number in parts[2::3]]
    # Times, steps and ids each move on by their own span; flows share their ids with correlations.
    kinds = [key[:4] if key.startswith((b'"ts"', b"Prof")) else b"id" for key in keys]
    spans = {}
    for kind in set(kinds):
        values = [number for number, each in zip(numbers, kinds, strict=True) if each == kind]
        spans[kind] = max(values) - min(values) + 1
    with open(target, "wb") as file:
        file.write(stream.head)
        copy = 0
        while file.tell() < size:
            parts[2::3] = [b"%d" % (n + copy * spans[kind]) for n, kind in zip(numbers, kinds, strict=True)]
            file.write(b"," * bool(copy) + b"".join(parts))
            copy += 1
        file.write(stream.tail)


def run(*command):
    """Wall seconds and peak resident MB of a new process."""
    environment = {**clean_environment(), "PYTHONPATH": str(ROOT)}
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def _report_size(source, folder, megabytes):
    trace, output = folder / "traces" / "tiled.json", folder / "output.json"
    trace.parent.mkdir(exist_ok=True)
    tile(source, trace, megabytes * 10**6)
    size = trace.stat().st_size / 1e6

    def row(command, baseline, target):
        best = fastest({"peer": lambda: run(*baseline), "ours": lambda: run(*command)}, ROUNDS)
        (peer, peer_mb), (ours, ours_mb) = best["peer"], best["ours"]
        verdicts = [f"{target}x, {_verdict(peer / ours >= target)}", _verdict(ours_mb < size)]
        figures = [f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.1f}x", f"{peer_mb:,.0f}", f"{ours_mb:,.0f}"]
        return figures + (verdicts if megabytes == max(SIZES_MB) else ["", ""])

    def hta():
        if not (python := os.environ.get("RANGESVC_BENCH_HTA")):
            raise Unavailable("RANGESVC_BENCH_HTA is not set")
        if megabytes > min(SIZES_MB):
            raise Unavailable("run at the smaller size only")
        return row(summary, (python, "-c", HTA_LOAD, trace.parent), 1)

    ours, script = (sys.executable, "-m", "rangesvc"), (sys.executable, "-c")
    summary, annotate = (*ours, "summary", trace, "--json"), (*ours, "annotate", trace, "-o", output)
    print_table(
        f"A Kineto trace tiled to {size:.0f} MB",
        (
            "case",
            "peer, s",
            "rangesvc, s",
            "faster by",
            "peer, MB",
            "rangesvc, MB",
            "target",
            "under the file",
        ),
        [
            ("`summary` / `json.load`", lambda: row(summary, (*script, LOAD, trace), 3)),
            ("`annotate` / load and dump", lambda: row(annotate, (*script, LOAD_AND_DUMP, trace, output), 5)),
            ("`summary` / HTA's load", hta),
        ],
    )


def _verdict(met):
    return "met" if met else "MISSED"


def report():
    source = Path(os.environ.get("RANGESVC_BENCH_TRACE", SAMPLE))
    if not source.exists():
        print("\nTraces not measured: set RANGESVC_BENCH_TRACE to a trace from torch.profiler on a GPU")
        return
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in SIZES_MB:
            _report_size(source, Path(folder), megabytes)
