"""Who is late, and when. Collectives end together, so the rank that arrives last waits least."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from math import exp, lgamma, log, sqrt
from typing import NamedTuple

import numpy as np

from rangesvc.trace.job.stragglers._grid import Times
from rangesvc.trace.model import Column
from rangesvc.trace.summary import Mask

#: How many of the first steps may be slow for no lasting reason, in a short trace.
_WARM_UP_STEPS = 3
#: The most that a finding may owe to chance, where any rank has a hiccup now and then.
_CHANCE = 0.002


class Pattern(Enum):
    STEADY = auto()
    SOME_STEPS = auto()
    CHANCE = auto()  # once, or no more often than other ranks


class Late(NamedTuple):
    row: int
    pattern: Pattern
    columns: Column
    ns: float  # in the median of those steps


def median_of_others(times: Times, *, high: bool) -> Times:
    """For each rank, in each step. Of two middles, pick the one that makes a rank stand out less."""
    ordered = np.sort(times, axis=0)
    middle = (len(times) - 1) // 2 if high else (len(times) - 2) // 2
    return np.where(times <= ordered[middle], ordered[middle + 1], ordered[middle])


def low_median(times: Times) -> Times:
    """Over the last axis."""
    return np.sort(times)[..., (times.shape[-1] - 1) // 2]


def error_of_median(times: Times) -> Times:
    """The standard error over the last axis, from the median absolute deviation."""
    deviation = np.median(np.abs(times - np.median(times, axis=-1, keepdims=True)), axis=-1)
    error: Times = 1.2533 * 1.4826 * deviation / sqrt(times.shape[-1])
    return error


def settled(steps: int) -> Column:
    """The columns that count. In the first step the ranks wait for each other to start."""
    return np.arange(1 if steps > 2 else 0, steps)


def find_late(waits: Times, least: float) -> Iterator[Late]:
    """The ranks that wait at least `least` less than most of the others do, beyond noise."""
    columns = settled(waits.shape[1])
    lateness = (median_of_others(waits, high=False) - waits)[:, columns]
    typical, errors = low_median(lateness), error_of_median(lateness)
    # Few figures give a poor estimate of the noise, so they must clear it by more.
    margin = 3 + 8 / max((len(waits) - 1) * (len(columns) - 1), 1)
    is_steady = typical >= np.maximum(least, margin * np.maximum(errors, np.median(errors)))
    is_steady &= (lateness >= least / 2).mean(axis=1) > 0.75

    # A low quantile of a normal deviation, which holds even if half of the steps are late.
    sigma = np.quantile(np.abs(lateness - typical[:, None]), 0.3) / 0.385
    spikes = (lateness >= max(2 * least, 4 * sigma)) & ~is_steady[:, None]
    counts = spikes.sum(axis=1)
    for row in np.flatnonzero(is_steady | (counts > 0)).tolist():
        late = lateness[row] >= least / 2 if is_steady[row] else spikes[row]
        if _is_warm_up(late, int(columns[0])):
            continue
        ns = float(low_median(lateness[row, late]))
        if is_steady[row]:
            yield Late(row, Pattern.STEADY, columns[late], ns)
        elif late.all() or ns >= 4 * np.quantile(np.abs(lateness[row, ~late]), 0.7):
            costs_enough = lateness[row, late].sum() >= 0.4 * least * len(columns)
            if costs_enough:
                recurs = _beats_chance(counts, row)
                yield Late(row, Pattern.SOME_STEPS if recurs else Pattern.CHANCE, columns[late], ns)


def _is_warm_up(late: Mask, skipped: int) -> bool:
    until = int(np.flatnonzero(late)[-1]) + 1
    return until < len(late) and until + skipped <= max(_WARM_UP_STEPS, len(late) // 10)


def _beats_chance(counts: Column, row: int) -> bool:
    """Whether a rank is late more often than the others' hiccups would explain."""
    count, others = int(counts[row]), np.sort(np.delete(counts, row))
    if len(others) >= 3 and others[-1] > 1:
        others = others[:-1]  # which may be a second straggler
    expected = float(others.mean())
    if count < 2 or count <= expected:
        return False
    if not expected:
        return True
    # The Poisson distribution's tail, bounded by a geometric series.
    tail = exp(count * log(expected) - expected - lgamma(count + 1)) / (1 - expected / (count + 1))
    return len(counts) * tail < _CHANCE
