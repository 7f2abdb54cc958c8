"""Predicted gains beside those measured by really shortening the range, on programs with a known answer."""

import json
import queue
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rangesvc
from benchmarks.harness import in_child, print_table

SPEEDUP = 50
TOLERANCE = 5
REAL_SECONDS, EXPERIMENT_SECONDS = 2, 9


def _sleep(ms):
    time.sleep(ms / 1000)


def _compute(ms):
    """Holds the GIL."""
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        pass


def _forever(function):
    def loop():
        while True:
            function()

    threading.Thread(target=loop, daemon=True).start()


def pipeline(work):
    batches = queue.Queue(2)
    _forever(lambda: batches.put(work("load", 48)))
    return lambda: (batches.get(), work("train", 32))


def branches(work, how=_sleep):
    pool = ThreadPoolExecutor(2)

    def step():
        for future in [pool.submit(work, "long", 48, how), pool.submit(work, "short", 36, how)]:
            future.result()

    return step


def branches_in_python(work):
    return branches(work, _compute)


def contended_lock(work):
    lock, done = threading.Lock(), queue.Queue(4)

    def worker():
        work("outside", 24)
        with lock:
            work("locked", 24)
        done.put(None)

    for _ in range(3):
        _forever(worker)
    return done.get


def run(program, seconds, shortened=None):
    """Seconds for each step."""

    def work(name, ms, how=_sleep):
        with rangesvc.annotate(name):
            how(ms * (1 - SPEEDUP / 100) if name == shortened else ms)

    step = getattr(sys.modules[__name__], program)(work)
    for _ in range(5):
        step()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        rangesvc.progress("step")
        steps += 1
    return (time.perf_counter() - start) / steps


def _predicted(program, name):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "profile.coz")
        plan = {"output": str(output), "ranges": [name], "speedups": [SPEEDUP], "duration_ns": 500_000_000}
        in_child(run, program, EXPERIMENT_SECONDS, env={"RANGE_CAUSAL_PLAN": json.dumps(plan)})
        records = re.findall(r"speedup=(\S+)\tduration=(\d+).*\n.*delta=(\d+)", output.read_text())

    def period(is_baseline):
        chosen = [record for record in records if (float(record[0]) == 0) == is_baseline]
        return sum(int(record[1]) for record in chosen) / sum(int(record[2]) for record in chosen)

    return 100 * (1 - period(False) / period(True))


def _measure(program, name):
    real = 100 * (1 - in_child(run, program, REAL_SECONDS, name) / in_child(run, program, REAL_SECONDS))
    predicted = _predicted(program, name)
    verdict = "met" if abs(predicted - real) <= TOLERANCE else "MISSED"
    return [f"{predicted:.1f}", f"{real:.1f}", f"{TOLERANCE} points, {verdict}"]


def report():
    cases = {
        "pipeline": ("load", "train"),
        "branches": ("long", "short"),
        "contended_lock": ("locked", "outside"),
        "branches_in_python": ("long",),
    }
    print_table(
        f"The gain from making a range {SPEEDUP}% faster",
        ["program, range", "predicted, %", "measured, %", "target"],
        [
            (f"{program.replace('_', ' ')}, `{name}`", lambda case=(program, name): _measure(*case))
            for program, names in cases.items()
            for name in names
        ],
    )
