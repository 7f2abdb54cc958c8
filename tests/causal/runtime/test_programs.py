"""Real programs under experiment. These check that they behave, not what they would gain."""

import json
import textwrap

import pytest

BUSY_THREADS = """
from queue import SimpleQueue
from threading import Lock
from time import sleep
import os, queue, signal, subprocess, sys, threading, time, rangesvc

items = queue.Queue(2)

def produce():
    while True:
        with rangesvc.annotate("load"):
            time.sleep(0.001)
        items.put(1)

def until_measured():
    while not os.path.exists("profile.coz"):
        items.get()
        rangesvc.progress("item")

threading.Thread(target=produce, daemon=True).start()
"""


@pytest.fixture
def experiment(run_python, tmp_path):
    plan = {"output": str(tmp_path / "profile.coz"), "ranges": [], "speedups": [100], "duration_ns": 10**7}
    return lambda code: run_python(
        BUSY_THREADS + textwrap.dedent(code), env={"RANGE_CAUSAL_PLAN": json.dumps(plan)}, check=False
    )


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("signal.signal(2, signal.default_int_handler); os.kill(os.getpid(), 2); time.sleep(9)", -2),
    ],
)
def test_a_program_can_end_in_mid_experiment(experiment, tmp_path, ending, code):
    assert experiment(f"until_measured()\n{ending}").returncode == code
    assert "selected=load" in (tmp_path / "profile.coz").read_text()


def test_locks_queues_pools_and_sleep_behave_as_before(experiment):
    result = experiment(
        """
        import concurrent.futures, pickle
        until_measured()
        lock, reentrant = threading.Lock(), threading.RLock()
        with lock, reentrant, reentrant:
            assert lock.locked() and not lock.acquire(False) and not lock.acquire(timeout=0.001)
        assert not threading.Event().wait(0.001)
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert list(pool.map(abs, range(-50, 0))) == list(range(50, 0, -1))
        class Holder:
            nap = time.sleep
        Holder().nap(0)
        assert pickle.loads(pickle.dumps(time.sleep)) is time.sleep
        """
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_run_warns_of_other_processes_and_of_start_end_ranges(experiment):
    result = experiment(
        """
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        rangesvc.start("a"); rangesvc.stop("a")
        until_measured()
        child.communicate()
        """
    )
    assert "other processes" in result.stderr
    assert "start/end ranges" in result.stderr


def test_a_run_warns_of_children_that_have_ended_by_each_progress_point(experiment):
    result = experiment("rangesvc.progress('item'); subprocess.run(['true']); until_measured()")
    assert "other processes" in result.stderr


def test_names_imported_before_rangesvc_are_replaced_too(experiment):
    result = experiment(
        "assert (Lock, SimpleQueue, sleep) == (threading.Lock, queue.SimpleQueue, time.sleep)"
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_progress_does_nothing_outside_a_run(run_python, tmp_path):
    run_python("import time, rangesvc; rangesvc.progress('a'); assert type(time.sleep) is type(len)")
    assert not list(tmp_path.iterdir())
