"""`watch --hang`: what counts as no progress, and one dump for each hang."""

import time

import pytest

from rangesvc.live import LiveFile, find_files
from rangesvc.live.watch import Progress, find_stalls
from rangesvc.live.where import look
from tests.live.programs import eventually

# `work` does a little at each line that it is sent, just before a test looks.
HELP = """
def work(name="tick"):
    while True:
        pause()
        spin(1, name)

def idle():
    while True:
        pause()

def aside(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()

def stay(*names):
    for name in names:
        rangesvc.push_range(name)
    threading.Event().wait()

async def in_task(name):
    with annotate(name):
        await asyncio.Event().wait()

async def beside(name, other):
    task = asyncio.create_task(in_task(name))
    await asyncio.sleep(0)
    work(other)
"""

HUNG = {
    "in a range": "spin(1, 'load'); rangesvc.push_range('work'); idle()",
    "in a step, with a busy thread": "aside(work)\nfor _ in rangesvc.steps(range(2)): stay('forward')",
    "between steps, with a busy thread": "list(rangesvc.steps(range(2))); aside(work); stay('save')",
    "with no steps and a busy thread": "spin(2, 'job'); aside(work); stay('job')",
    "in a wait, with a busy thread": "aside(work); stay('barrier')",
    "in a worker, with a busy thread": "spin(2, 'job'); aside(work); aside(stay, 'job'); stay()",
    "in a task, with a heartbeat": "spin(2, 'request'); asyncio.run(beside('request', 'heartbeat'))",
}
HEALTHY = {
    "an idle server": "spin(3, 'request'); idle()",
    "a server before its first request": "rangesvc.push_range('serve'); idle()",
    "an idle server in a range of its own": "rangesvc.push_range('main'); spin(2); idle()",
    "a server with threads": "rangesvc.push_range('main'); aside(work, 'request'); stay()",
    "one long request among others": "asyncio.run(beside('request', 'request'))",
    "a parked thread": "spin(2, 'queue.get'); aside(stay, 'queue.get'); work()",
    "a parked thread beside steps": "aside(stay, 'queue.get')\nfor _ in rangesvc.steps(range(2)): work()",
    "an evaluation between steps": "list(rangesvc.steps(range(2))); rangesvc.push_range('evaluate'); work()",
    "a long start/end range": "spin(2, 'upload'); span = rangesvc.start_range('upload'); work()",
}
WAIT_NS = 300_000_000


def stalls(host, programs):
    """Each job's stall after a wait, and the time since each program last had its turn."""
    files = [host.enter_context(LiveFile(path)) for path in find_files(host.live)]
    time.sleep(WAIT_NS / 10**9)
    began = time.monotonic_ns()
    for program in programs:
        program.go_on().until_paused()
    positions = {Progress(file): look(file) for file in files}
    for progress in positions:
        progress.poll()
    return [stall.ns for stall in find_stalls(positions)], time.monotonic_ns() - began


def start(host, program, **variables):
    started = host.start(HELP + program, **variables)
    eventually(lambda: list(host.live.glob(f"rangesvc.{started.pid}.*.live")))
    time.sleep(0.1)
    return started


@pytest.mark.parametrize("case", HUNG)
def test_these_stall(host, case):
    program = start(host, HUNG[case])
    assert eventually(lambda: stalls(host, [program])[0][0] >= WAIT_NS)


@pytest.mark.parametrize("case", HEALTHY)
def test_these_do_not(host, case):
    (ns,), since_its_turn = stalls(host, [start(host, HEALTHY[case])])
    assert ns <= since_its_turn


def test_a_rank_that_waits_for_a_busy_one_does_not_stall(host):
    steps = "list(rangesvc.steps(range(2)));"
    busy = start(host, f"{steps} work('evaluate')", RANK=0, WORLD_SIZE=2)
    start(host, f"{steps} rangesvc.push_range('barrier'); pause()", RANK=1, WORLD_SIZE=2)
    (ns,), since_its_turn = stalls(host, [busy])
    assert ns <= since_its_turn
    assert stalls(host, [])[0][0] >= WAIT_NS
