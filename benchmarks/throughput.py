"""Ranges in bulk: from several threads at once, and all the way into a recording's file."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import nvtx

import rangesvc
from benchmarks import tools
from benchmarks.harness import fastest, in_child, print_table

THREADS = (1, 2, 8)
THREADED_RANGES = 160_000
RECORDED_RANGES = 2_000_000


def emit(annotate, count):
    for _ in range(count):
        with annotate("a"):
            pass


def threaded_ns(annotate, threads):
    """Wall time for each range, with the ranges split evenly between the threads."""
    barrier = Barrier(threads)

    def work(_):
        barrier.wait()
        start = time.perf_counter_ns()
        emit(annotate, THREADED_RANGES // threads)
        return start, time.perf_counter_ns()

    with ThreadPoolExecutor(threads) as pool:
        starts, ends = zip(*pool.map(work, range(threads)), strict=True)
    return (max(ends) - min(starts)) / THREADED_RANGES


def scaling(*packages):
    assert not sys._is_gil_enabled(), "an import turned the GIL on"
    trials = {
        (package, threads): partial(threaded_ns, sys.modules[package].annotate, threads)
        for package in packages
        for threads in THREADS
    }
    times = fastest(trials, rounds=5)
    return [" / ".join(f"{times[package, threads]:,.0f}" for package in packages) for threads in THREADS]


def record(output):
    rangesvc.configure(backend="trace", output=output)
    start = time.perf_counter()
    emit(rangesvc.annotate, RECORDED_RANGES)
    rangesvc.configure(backend="noop")  # returns once the file is written and closed
    seconds = time.perf_counter() - start
    return seconds, os.path.getsize(output)


def report():
    def threads(environment, *modules):
        names = [module.__name__ for module in modules]
        return lambda: in_child(scaling, *names, env=environment(), python=tools.free_threaded_python())

    def sustained(output):
        seconds, size = min(in_child(record, output) for _ in range(3))
        return [f"{RECORDED_RANGES / seconds / 1e6:.1f}", f"{size / RECORDED_RANGES:.0f}"]

    print_table(
        "Free-threaded Python 3.14: wall ns for each range, loop included",
        ("threads", *map(str, THREADS)),
        [
            ("no tool: nvtx / rangesvc", threads(dict, nvtx, rangesvc)),
            ("do-nothing NVTX tool: nvtx / rangesvc", threads(tools.null_nvtx_tool, nvtx, rangesvc)),
            ("recorded: rangesvc", threads(tools.recorder, rangesvc)),
        ],
    )
    print_table(
        "The recorder's sustained rate, writer included",
        ("file", "million ranges a second", "bytes for each range"),
        [(f"`{suffix}`", partial(sustained, f"recording{suffix}")) for suffix in (".json", ".json.gz")],
    )
