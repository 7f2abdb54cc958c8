"""From processes' positions to the document."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from rangesvc.live.where._jobs import Members, find_jobs
from rangesvc.live.where._schema import Job, Position, Where
from rangesvc.live.where._sentences import describe, runs_of
from rangesvc.live.where._verdict import judge


def where(positions: Iterable[Position]) -> Where:
    """Of a process that is given twice, the later look counts."""
    latest = {
        (each.host, each.pid, each.started_ns, each.rank): each
        for each in sorted(positions, key=lambda each: each.seen_ns)
    }
    copies = [copy.copy(each) for each in sorted(latest.values(), key=lambda each: (each.host, each.pid))]
    judged = [(members, _job(members)) for members in find_jobs(copies)]
    judged.sort(key=lambda pair: (pair[1].earlier, not pair[1].suspects))
    processes = []
    for number, (members, _) in enumerate(judged):
        for each in (*members.processes, *members.helpers):
            each.job = number
            processes.append(each)
    jobs = [job for _, job in judged]
    suspects = {rank for job in jobs if not job.earlier for rank in job.suspects}
    return Where(suspects=sorted(suspects), processes=processes, jobs=jobs)


def _job(members: Members) -> Job:
    missing = _missing(members.processes)
    verdict = judge(members.processes, is_whole=not missing)
    return Job(describe(verdict, missing), verdict.suspects, missing, members.earlier)


def _missing(processes: list[Position]) -> list[tuple[int, int]]:
    runs = runs_of(each.rank for each in processes if each.rank is not None)
    if not runs:
        return []
    size = processes[0].job_size or 0
    firsts = [0, *(last + 1 for _, last in runs)]
    ends = [*(first for first, _ in runs), size]
    return [(first, end - 1) for first, end in zip(firsts, ends, strict=True) if first < end]
