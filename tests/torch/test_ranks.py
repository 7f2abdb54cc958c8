"""Workers that learn their rank from torch.distributed, after their first range."""

import pytest

from rangesvc.trace.readers import read
from tests.backends.test_recorder import names

JOB = """
    import os
    import torch.distributed as dist
    import torch.multiprocessing as mp
    import rangesvc

    def worker(rank):
        with rangesvc.annotate("setup"):
            dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        rangesvc.mark("train")
        dist.barrier()  # or one rank may leave while the other still connects
        dist.destroy_process_group()
        assert rangesvc.status()["rank"] == rank

    if __name__ == "__main__":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        mp.start_processes(worker, nprocs=2, start_method={method!r})
"""


def recordings(folder):
    return {path.name: (read(path).rank, sorted(names(path))) for path in folder.glob("*.json")}


def test_a_recording_states_the_rank_and_takes_its_name(run_python, tmp_path):
    run_python(JOB.format(method="spawn"), env={"RANGE_OUTPUT": "r{rank}.json"})
    assert recordings(tmp_path) == {"r0.json": (0, ["setup", "train"]), "r1.json": (1, ["setup", "train"])}


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ("1", {"r1.json": (1, ["train"])}),
        ("0", {"r0.json": (0, ["setup", "train"]), "r1.json": (1, ["setup"])}),
    ],
)
def test_the_choice_of_ranks_is_applied_again(run_python, tmp_path, ranks, expected):
    run_python(JOB.format(method="fork"), env={"RANGE_OUTPUT": "r{rank}.json", "RANGE_RANKS": ranks})
    assert recordings(tmp_path) == expected
