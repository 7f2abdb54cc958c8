"""The straggler of a real four-rank job."""

import json

import pytest

from rangesvc.cli import main
from tests.sleepy_job import EXTRA_MS


@pytest.mark.parametrize("producer", ["recordings", "profiles"])
def test_the_slowed_rank_and_module_are_named_and_a_healthy_job_has_none(sleepy_jobs, capsys, producer):
    def straggler(folder):
        assert main(["summary", str(folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["straggler"]

    folders = getattr(sleepy_jobs, producer)
    found = straggler(folders.slowed)
    assert (found["rank"], found["path"][-1]) == (sleepy_jobs.slow_rank, sleepy_jobs.slow_module)
    assert found["excess_ns"] == pytest.approx(EXTRA_MS * 10**6, rel=0.3)
    assert straggler(folders.healthy) is None
