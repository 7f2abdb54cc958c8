"""For how long each job has made no progress. A rank that waits for a busy one is not hung."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rangesvc.live.watch._progress import Progress
from rangesvc.live.where import Position, find_jobs

_Progress = TypeVar("_Progress", bound=Progress, covariant=True)


@dataclass(frozen=True)
class Stall(Generic[_Progress]):
    #: Those that stall together: a job's ranks, or one process that has no rank.
    stalled: list[_Progress]
    #: The whole job, with its helpers.
    job: list[_Progress]
    ns: int


def find_stalls(positions: Mapping[_Progress, Position]) -> Iterator[Stall[_Progress]]:
    progress_of = {id(position): progress for progress, position in positions.items()}
    for members in find_jobs(list(positions.values())):
        processes = [progress_of[id(each)] for each in members.processes]
        job = processes + [progress_of[id(each)] for each in members.helpers]
        if members.processes[0].rank is not None:
            yield Stall(processes, job, _stalled_ns(processes, processes))
        elif stepping := [each for each in processes if each.process.step is not None]:
            yield from (Stall([each], job, each.stalled_ns) for each in stepping)
        else:
            for each in processes:
                children = [other for other in processes if other.process.parent_pid == each.process.pid]
                yield Stall([each], job, _stalled_ns([each], children))


def _stalled_ns(waiting: Sequence[Progress], awaited: Sequence[Progress]) -> int:
    quiet = [each.quiet_ns for each in awaited if each.process.state != "dead"]
    return max(min([max(each.stalled_ns for each in waiting), *quiet]), 0)
