"""The rank that each launcher's variables give."""

import os

import pytest

from rangesvc._util import current_rank, learn_rank, ranks


@pytest.fixture
def launch(monkeypatch):
    monkeypatch.setattr(ranks, "_learnt", None)
    monkeypatch.setattr(ranks, "_learnt_by", 0)
    monkeypatch.setattr(ranks, "rank_listeners", [])
    return lambda words: monkeypatch.setattr(os, "environ", dict(word.split("=") for word in words.split()))


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", None),
        ("RANK=5 LOCAL_RANK=1 SLURM_PROCID=0", 5),
        ("LOCAL_RANK=1", 1),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=1", 1),
        ("LOCAL_RANK=1 WORLD_SIZE=2 SLURM_PROCID=0 SLURM_NTASKS=2", 1),
        ("LOCAL_RANK=1 SLURM_PROCID=0", 1),
        ("LOCAL_RANK=1 GROUP_RANK=2 LOCAL_WORLD_SIZE=4", 9),
        ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8 SLURM_NNODES=2 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("LOCAL_RANK=1 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("LOCAL_RANK=1 WORLD_SIZE=8 SLURM_PROCID=2 SLURM_NTASKS=8 SLURM_NODEID=0 SLURM_NNODES=2", 2),
        ("LOCAL_RANK=1 OMPI_COMM_WORLD_RANK=5", 5),
        ("LOCAL_RANK=1 NODE_RANK=1", None),
    ],
)
def test_the_rank_in_the_variables(launch, variables, rank):
    launch(variables)
    assert current_rank() == rank


@pytest.mark.parametrize(
    ("variables", "group", "rank"),
    [
        ("", (0, 1), 0),
        ("SLURM_PROCID=0", (1, 2), 1),
        ("RANK=3", (0, 1), 3),
        ("RANK=3 WORLD_SIZE=4", (1, 2), 3),
    ],
)
def test_a_group_gives_the_rank_unless_it_is_a_part_of_the_job(launch, variables, group, rank):
    launch(variables)
    learn_rank(*group)
    assert current_rank() == rank
