"""What one range costs the caller, and what the import costs, each beside a peer."""

import asyncio
import compileall
import contextlib
import ctypes
import importlib.machinery
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import nvtx

import rangesvc
from benchmarks import tools
from benchmarks.harness import ROOT, clean_environment, comparison, cost_ns, fastest, in_child, print_table


def with_blocks(peer=nvtx.annotate, name='"a"', rounds=300):
    statements = {side: f"with {side}({name}): pass" for side in ("peer", "ours")}
    namespace = {"peer": peer, "ours": rangesvc.annotate, "numbers": itertools.count()}
    return cost_ns(statements, namespace, baseline=name, rounds=rounds)


def with_blocks_under_nsys():
    return with_blocks(rounds=100)  # nsys keeps every range, and takes long to write them


def fresh_names():
    return with_blocks(name='f"batch {next(numbers)}"', rounds=100)


def fresh_payloads():
    statements = {side: f'with {side}("a", payload=next(numbers)): pass' for side in ("peer", "ours")}
    namespace = {"peer": nvtx.annotate, "ours": rangesvc.annotate, "numbers": itertools.count()}
    return cost_ns(statements, namespace, baseline="next(numbers)", rounds=100)


def in_a_task():
    async def task():
        return with_blocks()

    return asyncio.run(task())


def decorated_calls():
    def plain(x):
        return x

    namespace = {"plain": plain, "peer": nvtx.annotate("a")(plain), "ours": rangesvc.annotate("a")(plain)}
    return cost_ns({"peer": "peer(1)", "ours": "ours(1)"}, namespace, baseline="plain(1)")


def roctx_ranges():
    library = ctypes.CDLL(os.environ["RANGE_ROCTX_LIBRARY"])
    push, pop = library.roctxRangePushA, library.roctxRangePop

    @contextlib.contextmanager
    def roctx_range(name):
        push(name.encode())
        try:
            yield
        finally:
            pop()

    return with_blocks(roctx_range)


def recorded_ranges():
    from viztracer import VizTracer

    # Never started, so that it stores these events without also tracing every function call.
    tracer = VizTracer(verbose=0)
    costs = with_blocks(tracer.log_event, rounds=100)
    assert tracer.parse() >= 100_000, "viztracer did not store its events"
    return costs


def floor(library):
    loader = importlib.machinery.ExtensionFileLoader("floor", library)
    module = loader.create_module(importlib.machinery.ModuleSpec("floor", loader, origin=library))
    return with_blocks(module.empty)


def import_times_us():
    def time_import(name, path):
        # -S: an environment's .pth files would load some of the standard library beforehand.
        code = (
            f"import site, sys, time; sys.path += {path!r}; start = time.perf_counter();"
            f"import {name}; print((time.perf_counter() - start) * 1e6)"
        )
        command = [sys.executable, "-I", "-S", "-c", code]
        return float(subprocess.check_output(command, env=clean_environment()))

    with tempfile.TemporaryDirectory() as folder:
        # Laid out and compiled as pip would leave it.
        shutil.copytree(ROOT / "rangesvc", f"{folder}/rangesvc")
        shutil.copytree(ROOT / "backends", f"{folder}/rangesvc/backends")
        compileall.compile_dir(folder, quiet=1, force=True)
        path = [folder, str(Path(nvtx.__file__).parent.parent)]
        trials = {"peer": partial(time_import, "nvtx", path), "ours": partial(time_import, "rangesvc", path)}
        return fastest(trials, rounds=15)


def row(label, peer, measure, target=None):
    return label, lambda: [peer, *comparison(**measure(), target=target)]


def under(environment, function):
    return lambda: in_child(function, env=environment())


def report():
    headings = ("case", "peer", "peer, ns", "rangesvc, ns", "cheaper by", "target")
    print_table("The cost of a range", headings, _targets())
    print_table("Other cases", headings, _other_cases())


def _targets():
    no_tool, null_tool = dict, tools.null_nvtx_tool
    return [
        row('`with annotate("a")`, no tool', "`nvtx.annotate`", under(no_tool, with_blocks), 3.5),
        row("the same, do-nothing NVTX tool", "`nvtx.annotate`", under(null_tool, with_blocks), 5),
        row("what the decorator adds, that tool", "`@nvtx.annotate`", under(null_tool, decorated_calls), 1.5),
        row("a ROCTX range", "`contextmanager`, ctypes", under(tools.real_roctx, roctx_ranges), 8),
        row("a recorded range", "viztracer's `log_event`", under(tools.recorder, recorded_ranges), 10),
        row("`import rangesvc`, in us", "`import nvtx`", import_times_us, 2),
    ]


def _other_cases():
    def under_nsys():
        return in_child(with_blocks_under_nsys, prefix=tools.nsys_command(), env={"RANGE_BACKEND": "nvtx"})

    def beside_the_floor():
        return in_child(floor, tools.compile_library("benchmarks/floor.c"))

    no_tool, null_tool = dict, tools.null_nvtx_tool
    return [
        row("under Nsight Systems", "`nvtx.annotate`", under_nsys),
        row("no tool, beside the floor", "an empty C context manager", beside_the_floor),
        row("in an asyncio task, no tool", "`nvtx.annotate`", under(no_tool, in_a_task)),
        row("in an asyncio task, do-nothing tool", "`nvtx.annotate`", under(null_tool, in_a_task), 4),
        row("a new name each time, no tool", "`nvtx.annotate`", under(no_tool, fresh_names)),
        row("a new name each time, do-nothing tool", "`nvtx.annotate`", under(null_tool, fresh_names), 2),
        row("a new payload each time, that tool", "`nvtx.annotate`", under(null_tool, fresh_payloads), 2),
    ]
