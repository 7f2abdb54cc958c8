"""Decides which sources are one process, which processes are ranks, and which only help."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from rangesvc.trace.summary import Source, Summary


@dataclass
class Process:
    #: Its windows, in order of time.
    sources: list[Source]
    #: Whether it has steps or GPU work.
    works: bool
    stated_rank: int | None


def find_processes(summary: Summary) -> list[Process]:
    """In the order of their first sources."""
    sources = summary.sources
    with_steps = {step.source for step in summary.steps}
    by_pid: defaultdict[object, list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        if source.pid is None or source.start_ns is None:
            by_pid[index].append(index)
        else:
            # Containers repeat pids. Where the host is not known, each is likely to have its own folder.
            place = source.host or os.path.dirname(source.path)
            by_pid[place, source.pid, source.run, source.producer].append(index)
    groups: list[list[int]] = []
    for indices in by_pid.values():
        indices.sort(key=lambda index: sources[index].start_ns or 0)
        are_windows = _are_windows([sources[index] for index in indices])
        groups += [indices] if are_windows else [[index] for index in indices]
    return [
        Process(
            sources=[sources[index] for index in group],
            works=any(index in with_steps or sources[index].gpu_events for index in group),
            stated_rank=next((sources[at].rank for at in group if sources[at].rank is not None), None),
        )
        for group in sorted(groups, key=min)
    ]


def _are_windows(sources: list[Source]) -> bool:
    """One process cannot be in two places at once, take a step twice or have two ranks."""
    numbered = [source for source in sources if source.first_step is not None]
    return (
        all((a.end_ns or 0) <= (b.start_ns or 0) for a, b in pairwise(sources))
        and all((a.last_step or 0) < (b.first_step or 0) for a, b in pairwise(numbered))
        and len({source.rank for source in sources} - {None}) < 2
    )


def give_ranks(summary: Summary) -> None:
    """Set each source's `job_rank`. One that is None already stays so."""
    claims: defaultdict[int | None, list[Process]] = defaultdict(list)
    for process in find_processes(summary):
        if any(source.job_rank is not None for source in process.sources):
            claims[process.stated_rank].append(process)
    for source in summary.sources:
        source.job_rank = None
    unranked = claims.pop(None, [])
    for rank, processes in claims.items():
        for process in _without_children(_without_idlers(processes)):
            _set_rank(process, rank)
    if not claims:
        for rank, process in enumerate(_without_idlers(unranked)):
            _set_rank(process, rank)


def _set_rank(process: Process, rank: int | None) -> None:
    for source in process.sources:
        source.job_rank = rank


def _without_idlers(processes: list[Process]) -> list[Process]:
    """Beside a process that has steps or GPU work, one that has neither is a helper."""
    if not any(process.works for process in processes):
        return processes
    # A summary that was saved without its sources' times does not say who had GPU work either.
    return [each for each in processes if each.works or _is_undescribed(each.sources[0])]


def _is_undescribed(source: Source) -> bool:
    return source.start_ns is None and source.pid is None


def _without_children(processes: list[Process]) -> list[Process]:
    """A child inherits the variables that give its parent's rank."""
    firsts = [process.sources[0] for process in processes]
    parents = {(source.host, source.pid) for source in firsts if source.pid is not None}
    kept = [
        process
        for process, source in zip(processes, firsts, strict=True)
        if (source.host, source.parent_pid) not in parents
    ]
    return kept or processes
