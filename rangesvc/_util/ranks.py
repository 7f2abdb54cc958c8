"""This process's rank in a distributed job."""

from __future__ import annotations

import os

# torchrun comes first: under Slurm or MPI it starts several ranks in one task.
RANK_VARIABLES = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
)


def current_rank() -> int | None:
    for variable in RANK_VARIABLES:
        value = os.environ.get(variable, "").strip()
        if value.isdecimal():
            return int(value)
    return None


def fill_path(template: str) -> str:
    """Fill in `{rank}` and `{pid}`. Other braces are part of the name."""
    return template.replace("{rank}", str(current_rank() or 0)).replace("{pid}", str(os.getpid()))
