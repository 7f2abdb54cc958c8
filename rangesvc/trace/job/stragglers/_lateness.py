"""Who is late, and when. Collectives end together, so the rank that arrives last waits least."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from math import sqrt
from typing import NamedTuple

import numpy as np

from rangesvc.trace.job.stragglers._grid import Times
from rangesvc.trace.model import Column
from rangesvc.trace.summary import Mask

#: How many of the first steps may be slow for no lasting reason, in a short trace.
WARM_UP_STEPS = 3


class Pattern(Enum):
    STEADY = auto()
    SOME_STEPS = auto()
    CHANCE = auto()  # late in some steps, and not shown to be more than that


class Late(NamedTuple):
    row: int
    pattern: Pattern
    columns: Column
    ns: float  # in the median of those steps

    def lagged(self, excess: Times) -> Times:
        """Its part of `excess` in each late step. A delay after the last collective shows a step later."""
        own: Times = excess[self.row, self.columns]
        if self.pattern == Pattern.STEADY:
            return own
        before = np.where(self.columns > 0, excess[self.row, self.columns - 1], 0)
        return before if before.clip(0).sum() > own.clip(0).sum() else own


def median_of_others(times: Times, *, high: bool) -> Times:
    """For each rank, in each step. Of two middles, pick the one that makes a rank stand out less."""
    ordered = np.sort(times, axis=0)
    middle = (len(times) - 1) // 2 if high else (len(times) - 2) // 2
    median: Times = np.where(times <= ordered[middle], ordered[middle + 1], ordered[middle])
    return median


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
    from_the_start = median_of_others(waits, high=False) - waits
    columns = settled(waits.shape[1])
    lateness = from_the_start[:, _without_cold_start(from_the_start, least)]
    typical, errors = low_median(lateness), error_of_median(lateness)
    # Few figures give a poor estimate of the noise, so they must clear it by more.
    margin = 3 + 8 / max((len(waits) - 1) * (lateness.shape[1] - 1), 1)
    is_steady = typical >= np.maximum(least, margin * np.maximum(errors, np.median(errors)))
    is_steady &= (lateness >= least / 2).mean(axis=1) > 0.75

    # From a low quantile of a normal deviation, which holds even if over half of the steps are late.
    sigma = min(np.quantile(np.abs(lateness - centre), 0.3) for centre in (0, typical[:, None])) / 0.385
    spikes = from_the_start >= max(2 * least, 4 * sigma)
    means = lateness.mean(axis=1)
    for row in np.flatnonzero(is_steady | spikes.any(axis=1) | (means >= 2 * least)).tolist():
        own, is_spike = from_the_start[row], spikes[row]
        if is_steady[row]:
            if len(late := columns[_after_warm_up(own >= least / 2)[columns]]):
                yield Late(row, Pattern.STEADY, late, float(low_median(own[late])))
            is_spike = is_spike & (own >= 4 * typical[row])  # a small lag must not hide large ones
        elif not is_spike.all():
            is_spike = is_spike & (own >= 4 * low_median(np.abs(own[~is_spike])))
        late = columns[_after_warm_up(is_spike)[columns]]
        if not (is_steady[row] or len(late)) and means[row] >= 2 * least:
            # Late in about half of a few steps, so that its delays passed for the noise.
            late = columns[_after_warm_up(own >= means[row])[columns]]
        if len(late) and own[late].sum() >= 0.4 * least * len(columns):
            yield Late(row, Pattern.CHANCE, late, float(low_median(own[late])))


def _without_cold_start(lateness: Times, least: float) -> Column:
    """The columns after every rank's warm-up, in which a slow rank waits too and seems to be quick."""
    columns = settled(lateness.shape[1])
    if lateness.shape[1] < 2 * WARM_UP_STEPS:
        return columns
    is_late = lateness >= least
    catches_up = is_late[:, WARM_UP_STEPS:].mean(axis=1) < 0.5
    cold = np.logical_and.accumulate(is_late[catches_up, 1:WARM_UP_STEPS], axis=1).any(axis=0)
    return columns[int(cold.sum()) :]


def _after_warm_up(late: Mask) -> Mask:
    """Leaves out the first steps, if the rank is late in them and then catches up."""
    warm_up = max(WARM_UP_STEPS, len(late) // 10)
    if not late[warm_up:].any() and not late[-1]:
        return np.zeros_like(late)
    first_calm = int(late.argmin())
    return late & (np.arange(len(late)) >= (first_calm if first_calm <= warm_up else 0))
