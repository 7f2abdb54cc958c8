"""What every benchmark shares: timing, child processes and tables."""

import importlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class Unavailable(Exception):
    """A tool that a row needs is not installed."""


def fastest(trials, rounds):
    """The least result of each function in the dict `trials`.

    They take turns, so that a slow spell of the machine falls on all alike, and the least is
    kept because other processes can only add time.
    """
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in trials}


def cost_ns(statements, namespace, baseline="pass", rounds=300, number=1000):
    """Nanoseconds for one run of each statement in the dict `statements`, less those of `baseline`."""

    def trial(statement):
        timer = timeit.Timer(statement, globals=namespace)
        return lambda: timer.timeit(number) / number * 1e9

    times = fastest({name: trial(code) for name, code in {**statements, None: baseline}.items()}, rounds)
    return {name: times[name] - times[None] for name in statements}


def clean_environment():
    """This process's environment, less what would configure rangesvc or attach a tool."""
    ours = ("RANGE_", "NVTX_", "INTEL_LIBITTNOTIFY")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def in_child(function, *args, env=None, python=sys.executable, prefix=()):
    """Calls `function` in a new process and an empty folder: a tool attaches once, at start-up."""
    call = json.dumps([function.__module__, function.__name__, args])
    variables = {**clean_environment(), "PYTHONPATH": str(ROOT), **(env or {})}
    with tempfile.TemporaryDirectory() as folder:
        command = [*prefix, python, "-m", __name__, call]
        subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(folder, "result").read_text())


def print_table(title, headings, rows):
    """Prints Markdown. A row is a label and a function that measures the remaining cells."""
    table = [list(headings)]
    for label, measure in rows:
        try:
            cells = measure()
        except Unavailable as reason:
            cells = [f"not measured: {reason}"] + [""] * (len(headings) - 2)
        table.append([label, *cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in table:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def comparison(peer, ours, target=None):
    """Cells for two costs, their ratio, and whether that meets the target."""
    ratio = peer / ours
    verdict = f"{target:g}x, {'met' if ratio >= target else 'MISSED'}" if target else ""
    return [f"{peer:,.0f}", f"{ours:,.0f}", f"{ratio:.1f}x", verdict]


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"


if __name__ == "__main__":
    module, name, arguments = json.loads(sys.argv[1])
    result = getattr(importlib.import_module(module), name)(*arguments)
    Path("result").write_text(json.dumps(result))
