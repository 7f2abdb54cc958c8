"""Threads, asyncio tasks and processes."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rangesvc
from rangesvc import annotate
from tests.runtime.vendor import Vendor

THREADS, ROUNDS = 4, 500


def race(work):
    barrier = threading.Barrier(THREADS)

    def run(index):
        barrier.wait()
        for turn in range(ROUNDS):
            work(index, turn)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_racing_on_the_same_keys_end_each_range_once(vendor):
    def work(index, turn):
        rangesvc.start("a", key=turn % 3)
        rangesvc.stop("a", key=turn % 3)

    before = rangesvc.status()["misuse"]
    race(work)
    doubled = {kind: count - before[kind] for kind, count in rangesvc.status()["misuse"].items()}
    assert vendor.calls.count("start a") == vendor.calls.count("end a") == THREADS * ROUNDS
    assert vendor.calls.count("mark double start: a") == doubled["double_start"]
    assert vendor.calls.count("mark double end: a") == doubled["double_end"] == doubled["double_start"]


def test_threads_racing_to_end_a_handle_end_it_once(vendor):
    handles = [rangesvc.start_range("a") for _ in range(ROUNDS)]
    race(lambda index, turn: rangesvc.end_range(handles[turn]))
    assert vendor.calls.count("end a") == ROUNDS
    assert vendor.calls.count("mark double end: a") == (THREADS - 1) * ROUNDS


def test_threads_share_an_object_while_the_backend_is_replaced():
    shared, vendors = annotate("a"), [Vendor()]
    rangesvc.configure(backend=vendors[0])

    def work(index, turn):
        with shared, shared:
            if index == 0 and turn % 10 == 0:
                vendors.append(Vendor())
                rangesvc.configure(backend=vendors[-1])

    race(work)
    rangesvc.configure(backend="noop")
    assert sum(vendor.calls.count("push a") for vendor in vendors) == 2 * THREADS * ROUNDS
    for vendor in vendors:
        vendor.assert_balanced()
        assert vendor.closed == 1


@pytest.mark.parametrize("shared", [False, True])
def test_interleaved_tasks_keep_their_own_ends_and_parents(vendor, recording, shared):
    common = annotate("wait")

    async def task(name, turns):
        with annotate(name), common if shared else annotate("wait"):
            for _ in range(turns):
                await asyncio.sleep(0)
            rangesvc.mark(name)

    async def main():
        await asyncio.gather(task("short", 1), task("long", 3))

    asyncio.run(main())
    short_wait, short, long_wait, long = recording.ranges
    assert (short_wait.path, long_wait.path) == (("short", "wait"), ("long", "wait"))
    short_done, long_done = (mark.start_ns for mark in recording.marks)
    assert short.start_ns <= long.start_ns <= short_done <= short.end_ns <= long_done <= long.end_ns
    assert not any(call.startswith("push") for call in vendor.calls)


def test_a_task_pops_only_its_own_push_and_a_cancelled_one_ends_its_range(vendor):
    async def waiter():
        async with annotate("cancelled"):
            rangesvc.push_range("theirs")
            try:
                await asyncio.Event().wait()
            finally:
                rangesvc.pop_range()

    async def main():
        rangesvc.push_range("mine")
        task = asyncio.create_task(waiter())
        await asyncio.sleep(0)
        rangesvc.pop_range()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert vendor.calls[3:] == ["end mine", "end theirs", "end cancelled"]


def test_a_forked_child_inherits_no_open_range(run_python):
    result = run_python("""
        import os, sys, rangesvc
        from tests.runtime.vendor import Printer
        rangesvc.configure(backend=Printer)
        rangesvc.start("keyed")
        with rangesvc.annotate("parent"):
            if os.fork() == 0:
                rangesvc.stop("keyed")
                with rangesvc.annotate("child"):
                    sys.exit()
            assert os.wait()[1] == 0
        rangesvc.stop("keyed")
    """)
    assert result.stdout.splitlines() == [
        *["start keyed", "push parent"],
        *["mark double end: keyed", "push child", "pop child", "close"],
        *["pop parent", "end keyed", "close"],
    ]


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_an_exit_pops_what_is_open_and_closes_the_backend(run_python, ending, code):
    program = f"""
        import sys, rangesvc
        from tests.runtime.vendor import Printer
        rangesvc.configure(backend=Printer)
        rangesvc.push_range("a")
        rangesvc.push_range("b")
        {ending}
    """
    result = run_python(program, check=False)
    assert result.stdout.splitlines() == ["push a", "push b", "pop b", "pop a", "close"]
    assert result.returncode == code
