"""`where` on a real job, in which one rank hangs in its dataset."""

import signal

import pytest

from tests.frameworks.hung_job import HUNG, RANKS, training

pytest.importorskip("torch")


def states(document):
    return [each["state"] for each in document["processes"] if each["rank"] is not None]


def assert_names_the_rank(job, document):
    assert document["suspects"] == [HUNG]
    (hung,) = (each for each in document["processes"] if each["rank"] == HUNG)
    assert [each["name"] for each in hung["threads"][0]["open"]] == ["step", "fetch"]
    first_line = job.rangesvc("where").splitlines()[0]
    waiting, _, suspect = first_line.rpartition("; ")
    assert "in step/backward/DDP.wait for" in waiting
    assert suspect.startswith(f"rank {HUNG}")
    assert "in step/fetch for" in suspect


def test_the_hung_rank_is_named_while_it_runs_when_it_is_stopped_and_after_it_is_killed(tmp_path):
    with training(tmp_path) as job:
        assert job.where()["suspects"] == []

        job.hang()
        running = job.where(until=lambda document: document["suspects"])
        assert states(running) == ["running"] * RANKS
        assert_names_the_rank(job, running)

        job.signal(signal.SIGSTOP, HUNG)
        assert_names_the_rank(job, job.where(until=lambda document: states(document)[HUNG] == "stopped"))

        # The others' wait ends in an exception, or torchrun ends them.
        job.signal(signal.SIGKILL, HUNG)
        assert_names_the_rank(job, job.where(until=lambda document: states(document) == ["dead"] * RANKS))
