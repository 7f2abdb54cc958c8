"""What a million distinct names add to a process, with tools that keep nothing themselves."""

import importlib
import re
from pathlib import Path

from benchmarks import tools
from benchmarks.harness import in_child, print_table

NAMES = 1_000_000
LIMIT_MB = 20


def _status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def added_mb(package):
    annotate = importlib.import_module(package).annotate
    with annotate("loads the backend"):
        pass
    before = _status_mb("VmRSS")
    for number in range(NAMES):
        with annotate(f"batch {number}"):
            pass
    return _status_mb("VmHWM") - before


def report():
    def ours(environment):
        def measure():
            added = in_child(added_mb, "rangesvc", env=environment())
            return [f"{added:.1f}", f"under {LIMIT_MB}, {'met' if added < LIMIT_MB else 'MISSED'}"]

        return measure

    def peer():
        return [f"{in_child(added_mb, 'nvtx', env=tools.null_nvtx_tool()):.1f}", ""]

    print_table(
        "Peak resident memory that a million distinct names add",
        ("backend", "MB", "target"),
        [
            ("`noop`", ours(lambda: {"RANGE_BACKEND": "noop"})),
            ("`nvtx`, do-nothing tool", ours(tools.null_nvtx_tool)),
            ("`rocm`, real libroctx64", ours(tools.real_roctx)),
            ("`itt`, do-nothing collector", ours(tools.null_itt_tool)),
            ("`trace`", ours(tools.recorder)),
            ("the `nvtx` package alone, do-nothing tool", peer),
        ],
    )
