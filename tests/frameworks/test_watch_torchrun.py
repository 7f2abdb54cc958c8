"""`watch --hang` and `dump` on a real job, in which one rank hangs in its dataset."""

import signal

import pytest

from tests.frameworks.hung_job import HUNG, training
from tests.live.programs import Host

pytest.importorskip("torch")

HEADLINE = f'The job stopped while the others waited for rank {HUNG}, which is in "step/fetch".'


def test_the_dump_names_the_rank_and_fetch_and_so_does_one_after_the_kill(tmp_path):
    with training(tmp_path) as job, Host(tmp_path) as host:
        watch = host.watch("--hang", "4s")
        job.hang()
        said, path = watch.next_dump()
        assert f"rank {HUNG} in step/fetch for" in said.splitlines()[0]
        assert job.rangesvc("explain", path).replace("\n", " ").startswith(HEADLINE)

        job.signal(signal.SIGKILL, HUNG)
        job.where(until=lambda document: all(each["state"] == "dead" for each in document["processes"]))
        job.rangesvc("dump", "-o", tmp_path / "dead.json")
        assert job.rangesvc("explain", tmp_path / "dead.json").replace("\n", " ").startswith(HEADLINE)
        assert watch.end() == []
