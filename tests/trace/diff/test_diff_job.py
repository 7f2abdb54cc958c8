"""`rangesvc diff` as the gate of a real four-rank job."""

import json

import pytest

from rangesvc.cli import main
from tests.sleepy_job import EXTRA_MS, launch

MOST_LAUNCHES = 4
each_producer = pytest.mark.parametrize("producer", ["recordings", "profiles"])


def gate(capsys, before, after):
    code = main(["diff", str(before), str(after), "--fail-over", "20%", "--json"])
    rows = json.loads(capsys.readouterr().out)["ranges"]
    return code, {row["path"][-1]: row for row in rows if row["regression"]}


@each_producer
def test_a_module_slowed_on_one_rank_fails_the_gate_by_name(sleepy_jobs, capsys, producer):
    folders = getattr(sleepy_jobs, producer)
    code, slower = gate(capsys, folders.healthy, folders.slowed)
    assert code == 1
    module = slower[sleepy_jobs.slow_module]
    assert module["after_rank"] == sleepy_jobs.slow_rank
    assert module["change_ns"] == pytest.approx(EXTRA_MS * 1e6, rel=0.5)


@each_producer
def test_two_healthy_jobs_pass_the_gate(sleepy_jobs, capsys, producer, tmp_path_factory):
    # If the machine gets busier between the two runs, the all-reduce really is slower in the second.
    for attempt in range(MOST_LAUNCHES):
        folders = getattr(launch(tmp_path_factory.mktemp("sleepy")) if attempt else sleepy_jobs, producer)
        code, slower = gate(capsys, folders.healthy, folders.healthy_again)
        if not slower:
            break
    assert (code, slower) == (0, {})
