"""Which ranks the others wait for. `rangesvc.waits` has the rule; this says what counts as stuck."""

from __future__ import annotations

from statistics import median_low
from typing import NamedTuple

from rangesvc.live.where._schema import Position, Thread
from rangesvc.waits import STUCK_TIMES, Odds, Path, Place, Waits, find_suspects, find_waiting

#: A busy machine holds a healthy rank up for a good part of this.
_SHORTEST_NS = 1_000_000_000
_NOWHERE = Thread("", [])


class Rank(NamedTuple):
    position: Position
    place: Place
    #: It has been there for too long, counting only time for which it is known to have run.
    is_stuck: bool
    #: How long its range usually takes: 0 if none has ended, None if that is not stated.
    usual_ns: int | None
    #: The range has ended, and then the process died.
    has_left: bool = False


class Verdict(NamedTuple):
    ranks: list[Rank]
    suspects: list[int]
    #: Those that are stuck in what may be a wait for other ranks.
    waiting: list[Rank]
    #: False if it rests on where the ranks were when they stopped, and not on how long they had been there.
    is_timed: bool = True


def judge(processes: list[Position], is_whole: bool) -> Verdict:
    """`is_whole` says that no rank is known to be missing."""
    steps = [each.step_ns for each in processes if each.step_ns]
    limit = max(STUCK_TIMES * median_low(steps or [0]), _SHORTEST_NS)
    waits = Waits(any(each.step is not None for each in processes))
    ranks = [_locate(each, limit, waits) for each in processes]
    by_number = {each.position.rank: each for each in ranks}
    if None in by_number or not 1 < len(by_number) == len(ranks):
        return Verdict(ranks, [], [])

    waiting = [each for each in ranks if each.is_stuck and waits.odds(each.place.path) >= Odds.BACKWARD]
    suspects = _by_time(ranks, waits, is_whole)
    # While any rank is seen to wait, one that cannot run holds it up, wherever it is.
    if not suspects and any(each.position.state == "running" for each in waiting):
        suspects = [each for each in ranks if each.position.state != "running"]
    if suspects:
        return Verdict(ranks, [each.place.rank for each in suspects], waiting)
    return Verdict(ranks, [each.place.rank for each in _by_place(ranks, waits)], waiting, is_timed=False)


def _locate(position: Position, limit: int, waits: Waits) -> Rank:
    def at(thread: Thread, depth: int, is_stuck: bool, has_left: bool = False) -> Rank:
        path: Path = thread.path[: len(thread.under) + depth + 1]
        place = Place(position.rank or 0, path, thread.open[depth].ns, position.step)
        return Rank(position, place, is_stuck, thread.open[depth].usual_ns, has_left)

    def is_overdue(thread: Thread, depth: int) -> bool:
        each = thread.open[depth]
        return each.ns - position.stopped_ns >= max(limit, STUCK_TIMES * (each.usual_ns or 0))

    # When a rank is killed, the others' long wait ends in an exception.
    ended = position.last_ended or _NOWHERE
    if ended.open and ended.open[-1].ns >= limit and waits.odds(ended.path) >= Odds.BACKWARD:
        return at(ended, len(ended.open) - 1, is_stuck=True, has_left=True)
    thread = position.main_thread or _NOWHERE
    is_quiet = thread.quiet_ns is None or thread.quiet_ns - position.stopped_ns >= limit
    if not thread.open:
        return Rank(
            position, Place(position.rank or 0, (), thread.quiet_ns or 0, position.step), is_quiet, None
        )
    innermost = len(thread.open) - 1
    if is_quiet:
        return at(thread, innermost, is_overdue(thread, innermost))
    # It may try again and again, inside a range that should have ended. A step can hold any rare work.
    for depth in range(innermost, -1, -1):
        if thread.open[depth].usual_ns and is_overdue(thread, depth):
            rank = at(thread, depth, is_stuck=True)
            if waits.odds(rank.place.path) in (Odds.LOADER, Odds.WAIT):
                return rank
    return at(thread, innermost, is_stuck=False)


def _by_time(ranks: list[Rank], waits: Waits, is_whole: bool) -> list[Rank]:
    def may_wait(rank: Rank) -> bool:
        """A long range whose name says nothing may be long work, unless it has been short before."""
        return rank.usual_ns != 0 or waits.odds(rank.place.path) >= Odds.BACKWARD

    stuck = [each.place for each in ranks if each.is_stuck and each.place.path]
    by_number = {each.place.rank: each for each in ranks}
    waiting = find_waiting(stuck, len(ranks), waits) if stuck else []
    if not all(may_wait(by_number[each.rank]) for each in waiting):
        return []
    numbers = {each.rank for each in waiting}
    others = [each.place for each in ranks if each.place.rank not in numbers]
    suspects = [by_number[each.rank] for each in find_suspects(others, waiting, waits)]
    if not is_whole:  # one that waits elsewhere may wait for a rank that we do not see
        suspects = [each for each in suspects if waits.odds(each.place.path) < Odds.BACKWARD]
    # One that makes progress, or is no longer in its range than usual, is only busy.
    return [each for each in suspects if each.is_stuck or each.position.state != "running"]


def _by_place(ranks: list[Rank], waits: Waits) -> list[Rank]:
    """Nobody knows how long a job had hung when it was stopped or killed as a whole, so ask for more.

    Every other rank must be in a wait, in one step, and this one not be about its usual work.
    """
    if any(each.position.state == "running" for each in ranks):
        return []
    others = [each for each in ranks if waits.odds(each.place.path) < Odds.WAIT]
    waiting = [each.place for each in ranks if waits.odds(each.place.path) == Odds.WAIT]
    if len(others) != 1 or len({each.step for each in waiting}) > 1:
        return []
    (rank,), step = others, waiting[0].step
    if step is not None and (rank.place.step or 0) > step:
        return []
    odds, position = waits.odds(rank.place.path), rank.position
    last_ran = max(each.position.seen_ns - each.position.stopped_ns for each in ranks)
    least_ns = rank.place.ns + last_ran - position.seen_ns
    is_overdue = least_ns >= max(STUCK_TIMES * (rank.usual_ns or 0), position.step_ns or 0)
    is_new = rank.usual_ns == 0 and odds < Odds.BACKWARD
    return others if odds == Odds.LOADER or is_new or (is_overdue and rank.usual_ns) else []
