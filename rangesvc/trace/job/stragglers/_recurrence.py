"""Whether a rank that is late in some steps is late for one reason, or had the hiccups that any rank has."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from math import exp, lgamma, log

import numpy as np

from rangesvc.trace.job.stragglers._accounts import Accounts
from rangesvc.trace.job.stragglers._grid import Times
from rangesvc.trace.job.stragglers._lateness import WARM_UP_STEPS, Late, Pattern, median_of_others
from rangesvc.trace.model import Column
from rangesvc.waits import Odds

#: The most that a finding may owe to chance.
_CHANCE = 0.002
#: Two delays may be a coincidence, unless each is this many times the least that counts: half of a step.
_LONG_DELAY = 10
#: So many delays need not share a range.
_MANY_DELAYS = 5


def with_recurrence(accounts: Accounts, lates: list[Late], least: float) -> list[Late]:
    """Keeps the steps of each that have a cause in common, and marks it if they are more than chance."""
    best = {at: late for at, late in enumerate(lates) if late.pattern == Pattern.CHANCE}
    for times, fewest in _candidates(accounts) if best else ():
        if times.max() < least:
            continue
        excess = times - median_of_others(times, high=True)
        for at, known in best.items():
            found = _recurring(lates[at], excess, least, fewest)
            if found and (known.pattern == Pattern.CHANCE or len(found.columns) > len(known.columns)):
                best[at] = found
    return [best.get(at, late) for at, late in enumerate(lates)]


def _candidates(accounts: Accounts) -> Iterator[tuple[Times, int]]:
    """The time of each possible cause, and the fewest delays that it must explain."""
    on_gpu, off_gpu = accounts.grid.zeros(), accounts.grid.zeros()
    for account in accounts.gpu_work():
        on_gpu += account.times
    yield on_gpu, 2
    for account in chain(accounts.off_gpu(), accounts.behind_starving()):
        if not accounts.waits.is_collective(account.path):
            yield account.times, 2
    for account in accounts.off_gpu():
        if accounts.waits.odds(account.path) < Odds.BACKWARD:
            off_gpu += account.times
    yield off_gpu, _MANY_DELAYS


def _recurring(late: Late, excess: Times, least: float, fewest: int) -> Late | None:
    own = late.lagged(excess)
    hits = own >= max(least, late.ns / 4)
    count = int(hits.sum())
    if count < fewest or (count == 2 and own[hits].min() < _LONG_DELAY * least):
        return None
    alike = (excess[:, WARM_UP_STEPS - 1 :] >= np.median(own[hits]) / 2).sum(axis=1)
    if not _beats_chance(count, np.delete(alike, late.row)):
        return None
    return late._replace(pattern=Pattern.SOME_STEPS, columns=late.columns[hits])


def _beats_chance(count: int, others: Column) -> bool:
    """Whether so many delays are more than the other ranks' counts would explain."""
    ranks, others = len(others) + 1, np.sort(others)
    if len(others) >= 3 and count > 2:
        others = others[:-1]  # which may be a second straggler
    expected = float(others.mean())
    if not 0 < expected < count:
        return not expected
    # The Poisson distribution's tail, bounded by a geometric series.
    tail = exp(count * log(expected) - expected - lgamma(count + 1)) / (1 - expected / (count + 1))
    return ranks * tail < _CHANCE
