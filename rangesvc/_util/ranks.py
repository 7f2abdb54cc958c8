"""This process's rank in a distributed job, from its launcher's variables or from the job itself."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# MPI and Slurm number their tasks. One task can start several ranks, as torchrun and Lightning do.
_TASK = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_TASK_COUNT = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_NTASKS")
_NODE = ("NODE_RANK", "GROUP_RANK", "SLURM_NODEID")
_NODE_COUNT = ("GROUP_WORLD_SIZE", "NNODES", "SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")

#: Called, the latest first, when this process joins a job.
rank_listeners: list[Callable[[], None]] = []

_learnt: tuple[int, int] | None = None  # the rank and the job's size; a forked child shares them
_learnt_by = 0
_may_learn = False


def current_rank() -> int | None:
    return _learnt[0] if _learnt else _rank_in_variables()


def job_size() -> int | None:
    return _learnt[1] if _learnt else _number("WORLD_SIZE", *_TASK_COUNT)


def expect_rank() -> None:
    """An integration says that it may call `learn_rank`."""
    global _may_learn
    _may_learn = True


def rank_may_come() -> bool:
    return _may_learn and current_rank() is None


def has_learnt_rank() -> bool:
    """Whether this very process has joined a job."""
    return _learnt_by == os.getpid()


def learn_rank(rank: int, size: int) -> None:
    """Take the rank in a group that this process has joined. It is kept after the group has gone."""
    global _learnt, _learnt_by
    if current_rank() is not None and size < max(job_size() or 0, 2):
        return  # the group is only a part of the job, so its ranks would collide with another part's
    _learnt, _learnt_by = (rank, size), os.getpid()
    for listener in rank_listeners[::-1]:
        listener()


def fill_path(template: str) -> str:
    """Fill in `{rank}` and `{pid}`. Other braces are part of the name."""
    return template.replace("{rank}", str(current_rank() or 0)).replace("{pid}", str(os.getpid()))


def _number(*variables: str) -> int | None:
    values = (os.environ.get(variable, "").strip() for variable in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def _rank_in_variables() -> int | None:
    if (rank := _number("RANK")) is not None:
        return rank
    task, local = _number(*_TASK), _number("LOCAL_RANK")
    if local is None:
        return task
    size, tasks, per_node = _number("WORLD_SIZE"), _number(*_TASK_COUNT), _number("LOCAL_WORLD_SIZE")
    if task is not None and task >= local and size is not None and size == tasks:
        return task  # each task is one rank
    node, nodes = _number(*_NODE), _number(*_NODE_COUNT)
    if node is None:
        node, nodes = task or 0, tasks  # then each task stands for a node
        if node and not (size and tasks and size > tasks):
            return task
    if per_node is None and size and nodes:
        per_node = size // nodes
    if node and not per_node:
        return task
    if not node and task is not None and task >= local and size is None and per_node is None:
        return task
    return node * (per_node or 0) + local
