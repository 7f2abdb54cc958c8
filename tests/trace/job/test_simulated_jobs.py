"""Every verdict on 500 simulated jobs, against what was planted in them."""

import pytest

from tests.trace.simulator.scenario import draw
from tests.trace.simulator.scoring import score

SEEDS = range(500)


@pytest.fixture(scope="module")
def result():
    return score(SEEDS)


def test_the_jobs_are_of_every_kind():
    jobs = [draw(seed) for seed in SEEDS]
    assert {2, 3, 4, 16, 64} <= {job.ranks for job in jobs}
    assert {(job.gpu, len(job.plants)) for job in jobs} == {
        (gpu, n) for gpu in (False, True) for n in range(3)
    }
    assert {job.ending for job in jobs} == {None, "hang", "killed"}


def test_no_verdict_is_wrong(result):
    assert result.counts["jobs"] == len(SEEDS)
    assert result.wrong == []


@pytest.mark.parametrize(("group", "share"), [("GPU causes", 0.95), ("CPU causes", 0.7), ("hangs", 0.75)])
def test_causes_are_named_with_their_range(result, group, share):
    """Without GPUs, some jobs hide their waits in ordinary ranges. There it is right to name no one."""
    assert result.counts[f"{group} named"] >= share * result.counts[group] > 0, result.missed


def test_the_gate_fails_a_change_of_twice_its_limit_and_passes_a_twin(result):
    assert min(result.counts["gates to be failed"], result.counts["gates to be passed"]) > 100
    assert result.wrong_gates == []
