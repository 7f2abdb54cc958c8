"""Which ranks `where` names, and which processes it takes for one job."""

import pytest

from rangesvc.live.where import Open, Position, Thread, where

SECOND, MS = 10**9, 10**6
WAIT, FETCH = "step/backward/DDP.wait", "step/fetch"
NOW = 1000 * SECOND


def at(rank, path, ns=720 * SECOND, *, usual=10 * MS, quiet=None, state="running", step=6, **facts):
    ranges = [Open(name, ns, usual) for name in path.split("/") if name]
    thread = Thread("MainThread", ranges, main=True, quiet_ns=ns if quiet is None else quiet)
    defaults = {"host": "a", "pid": 100 + (rank or 0), "job_size": 4, "run": "a:1", "parent_pid": 1}
    facts = {**defaults, "started_ns": SECOND, "seen_ns": NOW, "step_ns": 50 * MS, **facts}
    return Position(rank=rank, state=state, step=step, threads=[thread], **facts)


def waiting(path=WAIT, *arguments, **facts):
    return [at(rank, path, *arguments, **facts) for rank in (0, 1, 3)]


def test_ranks_in_one_place_are_grouped_across_hosts():
    job = [
        at(rank, FETCH if rank == 517 else WAIT, job_size=1024, host=f"n{rank // 8}", run=f"n{rank // 8}:1")
        for rank in range(1024)
    ]
    document = where(job)
    assert document.suspects == [517]
    assert document.jobs[0].sentences == [
        "1,023 ranks in step/backward/DDP.wait for 12 min; rank 517 in step/fetch for 12 min.",
        "The others wait for rank 517.",
    ]


HALTED_UNSEEN = {"state": "stopped", "stopped_ns": 720 * SECOND - MS}
NAMED = {
    "in its loader": [*waiting(), at(2, FETCH)],
    "in no range": [*waiting(), at(2, "")],
    "a step behind": [*waiting(), at(2, WAIT, step=5)],
    "trying again and again": [*waiting(), at(2, FETCH, quiet=MS)],
    "stopped in the same wait": [*waiting(), at(2, WAIT, **HALTED_UNSEEN)],
    "dead, with no time to show": [*waiting(), at(2, "step/forward", 0, state="dead")],
    "killed with the rest, unseen": [*waiting(WAIT, 0, state="dead"), at(2, FETCH, 0, state="dead")],
    "awaited in a range that is usually short": [*waiting("step/exchange"), at(2, FETCH)],
    "with other ranks out of sight": [at(0, WAIT), at(2, FETCH)],
}
NOT_NAMED = {
    "an instant of a healthy job": [*waiting(WAIT, 300 * MS), at(2, FETCH, 300 * MS)],
    "a slow step": [*waiting(WAIT, 5 * SECOND, step_ns=6 * SECOND), at(2, FETCH, 5 * SECOND)],
    "a checkpoint of the usual length": [*waiting("barrier"), at(2, "save", usual=600 * SECOND)],
    "one rank evaluates": [*waiting("barrier"), at(2, "evaluate", quiet=MS, usual=0)],
    "long work that has never ended": [*waiting("solve", usual=0), at(2, "plot", usual=0)],
    "all wait": [*waiting(), at(2, WAIT)],
    "all load": [*waiting(FETCH), at(2, FETCH)],
    "a rank is missing": waiting(),
    "healthy, and stopped whole": [*waiting(**HALTED_UNSEEN), at(2, "step/forward", **HALTED_UNSEEN)],
    "healthy, and killed whole": [*waiting(WAIT, 0, state="dead"), at(2, FETCH, 0, state="dead", step=7)],
    "another job's rank": [*waiting(rendezvous="29500"), at(2, FETCH, rendezvous="29501")],
    "an earlier run's rank": [*waiting(), at(2, FETCH, state="dead", run="a:0", started_ns=0, seen_ns=MS)],
    "a helper in its loader": [*waiting(), at(2, WAIT), at(2, FETCH, pid=7, parent_pid=102, step=None)],
    "programs with no ranks": [at(None, WAIT, pid=pid) for pid in (5, 6)] + [at(None, FETCH)],
}


@pytest.mark.parametrize("case", NAMED)
def test_the_rank_that_the_others_wait_for_is_named(case):
    assert where(NAMED[case]).suspects == [2]


@pytest.mark.parametrize("case", NOT_NAMED)
def test_no_rank_is_named_without_proof(case):
    assert where(NOT_NAMED[case]).suspects == []


def test_a_missing_rank_is_said_to_be():
    (job,) = where(waiting()).jobs
    assert job.missing == [(2, 2)]
    assert job.sentences[-1].startswith("Rank 2 is missing")


@pytest.mark.parametrize("parent", [102, 55], ids=["forked", "by a fork server"])
def test_a_helper_is_no_rank_and_stays_one_when_merged_again(parent):
    helper = at(2, "decode", pid=7, parent_pid=parent, step=None, started_ns=2 * SECOND)
    document = where(where([*waiting(), at(2, FETCH), helper]).processes)
    assert document.suspects == [2]
    assert [(each.rank, each.helper_of) for each in document.processes if each.pid == 7] == [(None, 2)]


def test_two_jobs_on_a_host_are_judged_apart():
    healthy = [at(rank, FETCH, MS, pid=200 + rank, run="a:2", parent_pid=2) for rank in range(4)]
    document = where([*healthy, *waiting(), at(2, FETCH)])
    assert [job.suspects for job in document.jobs] == [[2], []]


def test_a_restart_leaves_the_earlier_attempts_verdict_behind():
    earlier = [*waiting(state="dead"), at(2, FETCH, state="dead")]
    later = [at(rank, FETCH, MS, pid=200 + rank, started_ns=NOW + 1, seen_ns=2 * NOW) for rank in range(4)]
    document = where(earlier + later)
    assert document.suspects == []
    assert [(job.earlier, job.suspects) for job in document.jobs] == [(False, []), (True, [2])]


def test_a_program_with_no_ranks_comes_before_a_job_that_died_earlier():
    server = at(None, "serve", pid=9, run="a:9", started_ns=NOW + 1, seen_ns=2 * NOW)
    document = where([*waiting(state="dead"), at(2, FETCH, state="dead"), server])
    assert (document.suspects, document.jobs[0].sentences) == ([], ["Process 9 in serve for 12 min."])


def test_of_two_looks_at_a_process_the_later_counts():
    document = where([*waiting(), at(2, FETCH), at(2, WAIT, seen_ns=NOW - SECOND)])
    assert (document.suspects, len(document.processes)) == ([2], 4)
