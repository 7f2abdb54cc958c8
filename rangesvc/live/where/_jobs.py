"""Sorts processes into jobs, and tells ranks from the helpers that inherit a rank."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from rangesvc.live.where._schema import Position


class Members(NamedTuple):
    #: By rank. Where jobs cannot be told apart, two can have one rank. In a program with no ranks, all.
    processes: list[Position]
    helpers: list[Position]
    #: It is dead, and another has begun since.
    earlier: bool


def find_jobs(positions: list[Position]) -> list[Members]:
    """The present jobs first. It moves each helper's `rank` to `helper_of`."""
    for each in positions:
        if each.helper_of is not None:
            each.rank, each.helper_of = each.helper_of, None
    owners = _owners([each for each in positions if each.rank is not None])
    helpers: defaultdict[int, list[Position]] = defaultdict(list)
    for each in positions:
        if id(each) in owners:
            each.rank, each.helper_of = None, each.rank
            helpers[id(owners[id(each)])].append(each)
    ranks = sorted((each for each in positions if each.rank is not None), key=lambda each: each.rank or 0)
    jobs = [job for alike in _grouped(ranks, lambda each: each.job_size) for job in _split(alike)]
    unranked = [each for each in positions if each.rank is None and owners.get(id(each)) is None]
    jobs += _grouped(unranked, lambda each: (each.host, each.run))
    last_start = max((min(each.started_ns for each in job) for job in jobs), default=0)
    found = [
        Members(job, [helper for each in job for helper in helpers[id(each)]], _end(job) < last_start)
        for job in jobs
    ]
    return sorted(found, key=_order)


def _order(job: Members) -> tuple[bool, float, bool]:
    return job.earlier, -_end(job.processes), job.processes[0].rank is None


def _end(processes: Iterable[Position]) -> float:
    return max(each.seen_ns if each.state == "dead" else math.inf for each in processes)


def _overlap(one: Position, other: Position) -> bool:
    return one.started_ns <= _end([other]) and other.started_ns <= _end([one])


def _grouped(positions: Iterable[Position], key: Callable[[Position], Hashable]) -> list[list[Position]]:
    groups = defaultdict(list)
    for each in positions:
        groups[key(each)].append(each)
    return list(groups.values())


def _owners(ranked: list[Position]) -> dict[int, Position | None]:
    """By a helper's `id`, the rank that it works for, or None if that has no file."""
    owners: dict[int, Position | None] = {}
    for claimants in _grouped(ranked, lambda each: (each.host, each.rank)):
        if len(claimants) == 1:
            continue
        for family in _families(claimants):
            # A launcher can have a rank too, but it takes no steps.
            head = next((each for each in family if each.step is not None), family[0])
            are_siblings = head.step is None and len({each.parent_pid for each in family}) == 1 < len(family)
            for each in family:
                if are_siblings or each is not head:
                    owners[id(each)] = None if are_siblings else head
    return owners


def _families(claimants: list[Position]) -> list[list[Position]]:
    """Those that have their rank from one process, with that one first."""
    by_pid = {group[0].pid: group for group in _grouped(claimants, lambda each: each.pid)}

    def parent(child: Position) -> Position | None:
        namesakes = by_pid.get(child.parent_pid or -1, []) if child.parent_pid != child.pid else []
        return next((each for each in namesakes if each.run == child.run or _overlap(each, child)), None)

    families: list[list[Position]] = []
    family_of: dict[int, list[Position]] = {}
    latest: dict[tuple[str, str], list[Position]] = {}
    for each in sorted(claimants, key=lambda each: (parent(each) is not None, each.started_ns)):
        if elder := parent(each):
            family = family_of.get(id(elder))
        else:  # a fork server stands between a rank and its workers
            family = latest.get((each.run, each.rendezvous)) if each.run else None
            if family and (not _overlap(family[0], each) or None not in (family[0].step, each.step)):
                family = None
        if family is None:
            families.append(family := [])
            latest[each.run, each.rendezvous] = family
        family.append(each)
        family_of[id(each)] = family
    return families


def _split(ranks: list[Position]) -> list[list[Position]]:
    """A job's hosts share no name, so ranks are one job until something says otherwise."""
    for parts in _ways_to_split(ranks):
        if len(parts) > 1:
            return [job for part in parts for job in _split(part)]
    return [ranks]


def _ways_to_split(ranks: list[Position]) -> Iterable[list[list[Position]]]:
    if all(each.rendezvous for each in ranks):
        yield _grouped(ranks, lambda each: each.rendezvous)
    yield _generations(ranks)
    if all(each.run.startswith("slurm:") for each in ranks):
        yield _grouped(ranks, lambda each: each.run)
    if _collide(ranks) or (len(ranks) != ranks[0].job_size and len({each.run for each in ranks}) > 1):
        yield _grouped(ranks, lambda each: re.sub(r"\d+", "", each.name))
    if _collide(ranks):
        for key in (lambda each: (each.host, each.run), lambda each: (each.host, each.parent_pid)):
            parts = _grouped(ranks, key)
            if any(len(part) > 1 for part in parts):  # or else each rank was started on its own
                yield parts


def _collide(ranks: list[Position]) -> bool:
    return len({each.rank for each in ranks}) < len(ranks)


def _generations(ranks: list[Position]) -> list[list[Position]]:
    """Cuts wherever all had died before the next began, as they have when a launcher restarts a job."""
    if all(each.state != "dead" for each in ranks):
        return [ranks]
    spells: list[list[Position]] = []
    end = -math.inf
    for each in sorted(ranks, key=lambda each: each.started_ns):
        if each.started_ns > end:
            spells.append([])
        spells[-1].append(each)
        end = max(end, _end([each]))
    generations = [spells.pop()]
    for spell in reversed(spells):
        # A rank can die, or hang and be killed unseen, before the next has its first range.
        later = generations[-1]
        both = spell + later
        is_one_launch = {each.run for each in spell} <= {each.run for each in later}
        is_one_launch |= len({each.parent_pid for each in both}) == 1 and _end(later) < math.inf
        if is_one_launch and not _collide(both):
            generations[-1] = both
        else:
            generations.append(spell)
    return [sorted(each, key=lambda each: each.rank or 0) for each in generations]
