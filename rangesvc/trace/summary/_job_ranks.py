"""The one answer to which ranks a job has, and whose each source is."""

from __future__ import annotations

from typing import NamedTuple

from rangesvc.trace.summary._schema import Summary


class JobRanks(NamedTuple):
    #: In order, each once.
    numbers: list[int]
    #: For each of `Summary.sources`. The windows of one process share a rank, and a helper has None.
    of_source: list[int | None]


def job_ranks(summary: Summary) -> JobRanks:
    """Count and compare ranks by this, never by files: a file can hold several, a part of one, or none."""
    of_source = [source.job_rank for source in summary.sources]
    return JobRanks(sorted({rank for rank in of_source if rank is not None}), of_source)
