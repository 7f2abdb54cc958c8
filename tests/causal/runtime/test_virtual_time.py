"""Delays and experiments, on a clock that the test moves."""

from collections import Counter

import pytest

from rangesvc.causal.runtime._coz_writer import CozWriter
from rangesvc.causal.runtime._delays import Delays
from rangesvc.causal.runtime._experiments import Experiments, Plan, Result

MS = 1_000_000


class FakeClock:
    def __init__(self):
        self.time = self.slept = self.threads = self.gil_limit = 0
        self.cpu = Counter()

    def now(self):
        return self.time

    def sleep(self, ns):
        self.time += ns
        self.slept += ns

    def this_thread(self):
        self.threads += 1
        return self.threads

    def thread_cpu(self, thread):
        return self.cpu[thread]

    def process_cpu(self):
        return sum(self.cpu.values())

    def gil_wait_limit(self):
        return self.gil_limit


@pytest.fixture
def world():
    """Two threads, the first of which has just entered a range that is half as long in virtual time."""
    clock = FakeClock()
    delays = Delays(clock)
    delays.choose("chosen", 0.5)
    fast, other = delays.new_thread(), delays.new_thread()
    fast.ranges.append("chosen")
    delays.resume(fast)
    return clock, delays, fast, other


def test_other_threads_pause_for_the_time_saved(world):
    clock, delays, fast, other = world
    clock.time += 10 * MS
    delays.settle(fast)
    assert (clock.slept, delays.now(fast)) == (0, 5 * MS)
    delays.settle(other)
    assert (clock.slept, delays.now(other)) == (5 * MS, 10 * MS)


def test_a_thread_that_waited_for_the_range_does_not_pay_again(world):
    clock, delays, fast, other = world
    clock.time += 10 * MS
    delays.settle(fast)
    delays.wake(other, 10 * MS, fast.delay)
    delays.settle(other)
    assert (clock.slept, delays.now(other)) == (0, 5 * MS)


def test_a_short_wait_excuses_only_its_own_length(world):
    clock, delays, fast, other = world
    clock.time += 10 * MS
    delays.settle(fast)
    delays.wake(other, 1 * MS, fast.delay)
    delays.settle(other)
    assert clock.slept == 4 * MS


def test_a_thread_that_the_gil_held_up_does_not_pay_again(world):
    clock, delays, fast, other = world
    clock.time = clock.cpu[fast.cpu_clock] = clock.gil_limit = 10 * MS
    delays.settle(fast)
    delays.settle(other)
    assert (clock.slept, other.delay) == (0, 5 * MS)


def test_waiting_for_the_gil_is_not_the_ranges_own_time(world):
    clock, delays, fast, other = world
    clock.cpu.update({fast.cpu_clock: 4 * MS, other.cpu_clock: 6 * MS})
    clock.time = clock.gil_limit = 10 * MS
    delays.settle(fast)
    assert fast.delay == 2 * MS


def test_a_pause_ends_even_if_the_range_never_does(world):
    clock, delays, fast, other = world
    delays.choose("chosen", 1.0)
    delays.resume(fast, sleep_ns=10**18)
    clock.time += MS
    delays.settle(other)
    assert MS <= clock.slept <= 20 * MS


def test_pauses_do_not_grow_while_a_range_goes_on_and_the_debt_is_paid_at_its_end(world):
    clock, delays, fast, other = world
    delays.choose("chosen", 1.0)
    delays.resume(fast, sleep_ns=10**18)
    for _ in range(100):
        clock.time += MS
        delays.settle(other)
        delays.resume(other)
    assert clock.slept <= 100 * 20 * MS
    delays.settle(fast)
    delays.settle(other)
    assert other.delay == fast.delay


def test_a_new_experiment_forgives_old_debts(world):
    clock, delays, fast, other = world
    clock.time += 10**12
    delays.settle(fast)
    delays.choose("next", 0.1)
    delays.settle(other)
    assert clock.slept == 0


def test_half_the_experiments_are_baselines_and_the_others_show_the_gain():
    clock, results = FakeClock(), []
    delays = Delays(clock)
    experiments = Experiments(Plan("", [], [20, 50], 100 * MS, seed=1), delays, results.append)
    thread = delays.new_thread()
    while len(results) < 40:
        for name, ms in (("load", 4), ("train", 6)):
            experiments.entered(name)
            thread.ranges[:] = ["step", name]
            delays.resume(thread)
            clock.time += ms * MS
            delays.settle(thread)
        experiments.entered("step")
        experiments.visit("step", delays.now(thread))
    assert sum(result.speedup == 0 for result in results) == 20
    assert {result.name for result in results} == {"load", "train"}
    for result in results:
        saved = {"load": 4, "train": 6}[result.name] * result.speedup / 100
        assert result.duration_ns / result.visits["step"] == pytest.approx((10 - saved) * MS)


def test_a_glob_picks_ranges_with_or_without_their_domain():
    clock, results = FakeClock(), []
    experiments = Experiments(Plan("", ["load*"], [50], MS, seed=1), Delays(clock), results.append)
    for _ in range(100):
        experiments.entered("io:loader")
        experiments.entered("io:other")
        clock.time += MS
        experiments.visit("step", clock.time)
    assert {result.name for result in results} == {"io:loader"}


def test_runs_append_and_names_stay_on_their_line(tmp_path):
    for _ in range(2):
        writer = CozWriter(tmp_path / "profile.coz")
        writer.add(Result("a\tb\nc", 10, 99, 3, {"step": 5}))
        writer.finish()
    lines = [line.split("\t") for line in (tmp_path / "profile.coz").read_text().splitlines() if line]
    assert [line[0] for line in lines] == ["startup", "experiment", "throughput-point", "runtime"] * 2
    assert lines[1][1:3] == [r"selected=a\tb\nc", "speedup=0.10"]
