"""In a job that has stopped, the ranks that wait, and those that they wait for."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from rangesvc.waits._odds import Odds, Path, Waits

#: A range that has been open for this many steps, and this many times its usual length, is stuck.
STUCK_TIMES = 3


class Place(NamedTuple):
    """Where a rank is."""

    rank: int
    path: Path  # empty if no range is open
    ns: int
    step: int | None  # the last that it began


def find_waiting(stuck: list[Place], ranks: int, waits: Waits) -> list[Place]:
    """Those in the likeliest wait, if they are half of the job. Else a majority that is in one place."""
    for odds in (Odds.WAIT, Odds.BACKWARD):
        waiting = [place for place in stuck if waits.odds(place.path) >= odds]
        if ranks <= 2 * len(waiting) < 2 * ranks:
            return waiting
    # A loader waits for no rank, so one that is stuck holds up the others wherever they are.
    waiting = [place for place in stuck if waits.odds(place.path) > Odds.LOADER]
    if len(stuck) == ranks and ranks <= 2 * len(waiting) < 2 * ranks:
        return waiting
    [((path, step), count)] = Counter((place.path, place.step) for place in stuck).most_common(1)
    others_wait = any(waits.odds(place.path) >= Odds.BACKWARD for place in stuck if place.path != path)
    could_wait = waits.odds(path) >= Odds.BACKWARD or (waits.odds(path) > Odds.LOADER and not others_wait)
    if 2 * count > ranks and could_wait:
        return [place for place in stuck if (place.path, place.step) == (path, step)]
    # In one collective, but not in one step: those that are ahead wait.
    steps = [place.step for place in stuck if place.step is not None]
    if len(steps) == ranks and all(place.path == path for place in stuck) and could_wait:
        return [place for place in stuck if place.step == max(steps)]
    return []


def find_suspects(others: list[Place], waiting: list[Place], waits: Waits) -> list[Place]:
    if not waiting:
        return []
    step = max((place.step for place in waiting if place.step is not None), default=None)

    def is_suspect(place: Place) -> bool:
        if step is None or place.step is None:
            return bool(place.path) or step is None
        # A trace that ended in good order, steps ago, was only shorter.
        return bool(place.path) or step - 1 <= place.step <= step

    suspects = list(filter(is_suspect, others))
    # A rank that got past the others' wait, or waits too, is held up itself.
    behind = [place for place in suspects if step is None or place.step is None or place.step <= step]
    suspects = behind or suspects
    return [place for place in suspects if waits.odds(place.path) < Odds.BACKWARD] or suspects
