"""Puts into sentences what was assumed about who is who. A job whose files each state a rank needs none."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from rangesvc.trace.job._roles import Process, find_processes
from rangesvc.trace.summary import Summary, job_ranks, json_name

_MOST_NAMED = 4


def assumptions_about(summary: Summary) -> Iterator[str]:
    """`summary` has its ranks already."""
    processes = find_processes(summary)
    ranked = [process for process in processes if process.sources[0].job_rank is not None]
    helpers = [process for process in processes if process.sources[0].job_rank is None]
    has_files = len({source.path for source in summary.sources}) > 1
    name = partial(_name, with_file=has_files)
    if windowed := [process for process in processes if len(process.sources) > 1]:
        names = [f"{len(process.sources):,} of {name(process)}" for process in windowed]
        yield f"Consecutive files with one pid count as windows of one process: {_some(names)}."
    if len(ranked) > 1 and all(process.stated_rank is None for process in ranked):
        names = [f"{process.sources[0].job_rank} is {name(process)}" for process in ranked]
        yield f"No process states its rank, so they are numbered in order: {_some(names)}."
    has_stated_ranks = any(process.stated_rank is not None for process in ranked)
    reasons: dict[str, list[str]] = {}
    for process in helpers:
        reasons.setdefault(_why_no_rank(process, has_stated_ranks), []).append(name(process))
    for reason, names in reasons.items():
        yield f"In the totals, but not counted as a rank, {reason}: {_some(names)}."
    claims = Counter(process.sources[0].job_rank for process in ranked)
    if shared := [f"rank {rank}" for rank, claimants in claims.items() if claimants > 1]:
        yield (
            f"Several processes state the same rank, and are added up: {_some(shared)}. "
            "If they are different runs, summarise each alone."
        )
    ranks = job_ranks(summary)
    stepping = {ranks.of_source[step.source] for step in summary.steps}
    if stepping and (stepless := [f"rank {rank}" for rank in ranks.numbers if rank not in stepping]):
        yield f"Left out of the steps' budget, for having no steps: {_some(stepless)}."


def assumption_about_repeats(paths: Sequence[str]) -> str:
    names = _some([json_name(path) for path in paths])
    return f"A merged trace and its parts hold the same events, which count once. Left out: {names}."


def _why_no_rank(process: Process, has_stated_ranks: bool) -> str:
    if process.works and process.sources[0].pid is None and not has_stated_ranks:
        return "since its process is not known"
    if process.stated_rank is not None:
        return "since its rank seems inherited from another process"
    if has_stated_ranks:
        return "since others state a rank and it does not"
    return "since it has no steps and no GPU work"


def _name(process: Process, with_file: bool) -> str:
    source = process.sources[0]
    # With the folder, since each host's files can have the same names.
    file = os.path.join(*os.path.normpath(source.path).split(os.sep)[-2:])
    if source.pid is None:
        return f"GPU work in {file}" if source.job_rank is None and source.gpu_events else file
    if source.host:
        return f"pid {source.pid} on {source.host}"
    return f"pid {source.pid} in {file}" if with_file else f"pid {source.pid}"


def _some(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
