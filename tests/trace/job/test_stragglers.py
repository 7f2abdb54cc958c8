"""Who is named in a job that is slow or stuck, one situation at a time."""

import random
import signal
from dataclasses import replace

import pytest

from rangesvc.trace import explain, summarise
from tests.trace.simulator.files import write_run
from tests.trace.simulator.scenario import FOREVER_US, Plant, Scenario
from tests.trace.simulator.scoring import Quiet
from tests.trace.simulator.training import Run
from tests.trace.summaries import span, write

MS = 1000
EVERY_STEP = tuple(range(12))
#: A step takes about 80 ms.
PLAIN = Scenario(
    family=0,
    ranks=2,
    steps=12,
    gpu=False,
    is_recording=False,
    is_pipeline=False,
    layer_us=10 * MS,
    host_share=0.3,
    queue_depth=1024,
    overlaps=True,
    syncs="loss",
    marking="round",
    waits_in="DDP.wait",
    jitter=0.01,
    hiccups=False,
    warm_up_steps=0,
    checkpoint_step=None,
    uneven_lengths=False,
)


def slow(rank, where="fetch", ms=60, steps=EVERY_STEP, part="host"):
    return Plant(rank, part, where, steps, us=ms * MS)


def named(summary):
    return [(each.rank, each.path[-1] if each.path else None) for each in summary.stragglers]


@pytest.fixture
def job(tmp_path):
    def summary(*plants, **changes):
        run = Run(replace(PLAIN, plants=plants, **changes), noise=1)
        return summarise(write_run(run, tmp_path / "job"), jobs=1, listener=Quiet())

    return summary


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("marking", ["round", "after", "after, unnamed"])
@pytest.mark.parametrize("waits_in", ["a kernel", "DDP.wait", "gloo", "backward"])
def test_a_slow_loader_names_its_rank_and_not_the_one_that_waits(job, rank, marking, waits_in):
    gpu = waits_in == "a kernel"
    summary = job(slow(rank), marking=marking, waits_in=waits_in, gpu=gpu)
    assert named(summary) == [(rank, None if marking == "after, unnamed" else "fetch")]
    assert summary.straggler.kind == ("starved" if gpu else "host")
    assert summary.straggler.excess_ns == pytest.approx(60e6, rel=0.05)
    assert summary.straggler_doubt is None


@pytest.mark.parametrize("gpu", [False, True])
def test_a_rank_that_is_slow_in_some_steps_is_named_with_them(job, gpu):
    summary = job(slow(2, steps=(4, 7, 9)), ranks=4, gpu=gpu)
    assert named(summary) == [(2, "fetch")]
    assert summary.straggler.steps == [4, 7, 9]
    assert "in 3 of 11 steps (4, 7, 9)" in summary.straggler.evidence


@pytest.mark.parametrize("gpu", [False, True])
def test_one_slow_step_names_no_one_and_asks_for_more(job, gpu):
    summary = job(slow(1, steps=(6,)), gpu=gpu)
    assert named(summary) == []
    assert "in step 6" in summary.straggler_doubt and "Record more steps" in summary.straggler_doubt


@pytest.mark.parametrize(("gpu", "part"), [(False, "host"), (True, "kernel")])
def test_two_slow_ranks_are_named_the_costlier_first(job, gpu, part):
    summary = job(slow(1, "layer0", 40, part=part), slow(5, "layer2", 60, part=part), ranks=8, gpu=gpu)
    assert named(summary) == [(5, "layer2"), (1, "layer0")]
    assert summary.straggler == summary.stragglers[0]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_warm_up_is_no_straggler_and_hides_none(job, rank):
    assert named(job(slow(rank), gpu=True, steps=7, warm_up_steps=2)) == [(rank, "fetch")]


@pytest.mark.parametrize(("ranks", "host_share", "queue_depth"), [(2, 1.3, 1024), (2, 0.6, 8), (4, 1.3, 8)])
def test_the_first_of_equal_pipeline_stages_is_not_slow(job, ranks, host_share, queue_depth):
    summary = job(gpu=True, is_pipeline=True, ranks=ranks, host_share=host_share, queue_depth=queue_depth)
    assert named(summary) == []


def test_a_wait_that_cannot_be_told_from_work_names_no_one_and_says_what_to_record(job):
    summary = job(slow(0, "layer2"), waits_in="forward")
    assert named(summary) == []
    for words in ("either could be waiting", "forward/layer2", "Record the collectives"):
        assert words in summary.straggler_doubt


@pytest.mark.parametrize(
    "waits_in", ["a kernel", "DDP.wait", "all_reduce", "gloo", "backward", "forward", "step"]
)
def test_a_range_that_holds_the_wait_never_calls_the_waiting_rank_slowest(job, waits_in):
    summary = job(slow(1), waits_in=waits_in, gpu=waits_in == "a kernel")
    assert named(summary) == [(1, "fetch")]
    differing = [row for row in summary.ranges if row.ranks.max_ns - row.ranks.min_ns > 300e6]
    assert differing
    assert {row.ranks.slowest_rank for row in differing} == {1}


@pytest.mark.parametrize("waits_in", ["DDP.wait", "all_reduce", "backward"])
def test_a_killed_job_names_the_rank_that_is_somewhere_else(job, tmp_path, waits_in):
    hang = Plant(2, "host", "layer1", (6,), us=FOREVER_US)
    summary = job(hang, ranks=4, is_recording=True, ending="hang", waits_in=waits_in)
    [found] = summary.stragglers
    assert (found.rank, found.path, found.steps, found.hung) == (2, ("step", "forward", "layer1"), [6], True)
    assert [each.path[-1] for each in summary.open_ranges] == [waits_in, waits_in, "layer1", waits_in]
    still_open = {row.path[-1]: row.unfinished for row in summary.ranges if row.unfinished}
    assert (still_open["step"], still_open["forward"], still_open[waits_in]) == (4, 1, 3)
    assert explain(tmp_path / "job", jobs=1, listener=Quiet()).findings[0].kind == "hang"


@pytest.mark.parametrize(("where", "expected"), [("fetch", [(0, "fetch")]), ("optimizer", [])])
def test_of_two_ranks_that_hang_in_no_wait_only_one_in_its_loader_is_named(job, where, expected):
    hang = Plant(0, "host", where, (6,), us=FOREVER_US)
    summary = job(hang, is_recording=True, ending="hang", waits_in="forward")
    assert named(summary) == expected
    assert expected or "Cannot tell which rank stopped the job" in summary.straggler_doubt


def test_a_healthy_job_that_is_killed_names_no_one(job):
    summary = job(ranks=4, is_recording=True, ending="killed")
    assert summary.open_ranges
    assert (named(summary), summary.straggler_doubt) == ([], None)


def test_after_sigkill_the_hung_range_stays_in_its_parents(run_python, tmp_path):
    code = """
import os, pathlib, signal, time
import rangesvc
for step in rangesvc.steps(range(5)):
    with rangesvc.annotate("backward"), rangesvc.annotate("all_reduce"):
        while step == 3:
            time.sleep(0.05)
            if pathlib.Path("run.json").read_text().count('"all_reduce"') >= 4:
                os.kill(os.getpid(), signal.SIGKILL)
"""
    assert run_python(code, env={"RANGE_OUTPUT": "run.json"}, check=False).returncode == -signal.SIGKILL
    summary = summarise(tmp_path / "run.json", listener=Quiet())
    path = ("step", "backward", "all_reduce")
    assert [each.path for each in summary.open_ranges] == [path]
    assert [row.path for row in summary.ranges if row.unfinished] == [path[:1], path[:2], path]


def training(folder, *, seed, fetch_ms=0, forward_ms=0, noise_ms=0, waits_on_worker=False):
    """Two ranks with the usual ranges, and others between some steps. Rank 1 has the extra time."""
    chance, events, at = random.Random(seed), [[], []], 0
    for step in range(24):
        arrivals = []
        for rank in (0, 1):
            now = at + 1
            for name, ms in (("fetch", 1 + rank * fetch_ms), ("model", 5 + rank * forward_ms), ("", 8)):
                us = round(MS * (ms + chance.uniform(0, noise_ms)))
                events[rank] += [span(name, now, us)] if name else []
                began, now = now, now + us + 1
            arrivals.append((began, now))
        end = max(now for _, now in arrivals) + MS
        for own, (began, now) in zip(events, arrivals, strict=True):
            if waits_on_worker:
                own.append([event | {"tid": 99} for event in span("gloo:all_reduce", now, end - now)])
            else:
                own += [span("backward", began, end + 1 - began), span("DDP.wait", now, end - now)]
            own += [span("optimizer.step", end + 2, MS), span("step", at, end + 2 * MS - at)]
        at = end + 2 * MS + 1
        for name, every in (("evaluation", 8), ("checkpoint", 11)):
            if step % every == every - 1:
                for own in events:
                    own.append(span(name, at, 100 * MS))
                at += 100 * MS + 1
    for rank, own in enumerate(events):
        write(folder / f"rank{rank}.json", *own)
    return summarise(folder, jobs=1)


@pytest.mark.parametrize("waits_on_worker", [False, True])
@pytest.mark.parametrize(("fetch_ms", "noise_ms"), [(3, 0.1), (20, 8)])
def test_a_slow_dataset_is_named_among_evaluations_and_checkpoints(
    tmp_path, fetch_ms, noise_ms, waits_on_worker
):
    summary = training(
        tmp_path, seed=0, fetch_ms=fetch_ms, noise_ms=noise_ms, waits_on_worker=waits_on_worker
    )
    assert named(summary) == [(1, "fetch")]
    assert "in collectives" in summary.straggler.evidence


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("forward_ms", [0, 4])
def test_delays_that_a_busy_machine_explains_blame_no_one(tmp_path, seed, forward_ms):
    assert named(training(tmp_path, seed=seed, forward_ms=forward_ms, noise_ms=8)) == []
