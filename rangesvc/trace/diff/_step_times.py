"""The mean of a run's step times after its warm-up, and how far chance alone can move it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from statistics import fmean, median_low, variance

#: A stall is longer than the median by this many median deviations, and by this part of it.
_STALL_DEVIATIONS, _STALL_PART = 6, 0.15
_FEWEST_TO_SPARE_ONE = 4


def warm_up(times: Sequence[int]) -> int:
    """How many steps to leave out: the first, and the slow ones after it, up to a third of the run."""
    if len(times) < 2:
        return 0
    longest = _longest_ordinary(times[1:])
    count = 1 if len(times) >= _FEWEST_TO_SPARE_ONE or times[0] > longest else 0
    while count < len(times) // 3 and min(times[: count + 1]) > longest:
        count += 1
    return count


def _longest_ordinary(times: Sequence[int]) -> float:
    centre = median_low(times)
    deviation = median_low(abs(ns - centre) for ns in times)
    return centre + max(_STALL_DEVIATIONS * deviation, _STALL_PART * centre)


class StepTimes:
    """Ordinary steps and stalls, apart. As one sample, new stalls would hide in the noise that they make."""

    def __init__(self, times: Sequence[int]) -> None:
        self.times = times
        longest = _longest_ordinary(times)
        self.ordinary = [ns for ns in times if ns <= longest]
        self.stalls = [at for at, ns in enumerate(times) if ns > longest]
        self._ordinary_ns = fmean(self.ordinary)
        self._excess = [times[at] - self._ordinary_ns for at in self.stalls]
        self.interval = self._interval()
        #: Stalls per step. For those that come at an interval, it does not depend on where the run ends.
        self.rate = 1 / self.interval if self.interval else len(self.stalls) / len(times)

    def _interval(self) -> int | None:
        gaps = {later - earlier for earlier, later in pairwise(self.stalls)}
        if len(gaps) != 1:
            return None
        gap = gaps.pop()
        # A stall that would follow the last step is not in the trace, so that end has one step to spare.
        return gap if self.stalls[0] < gap and len(self.times) - self.stalls[-1] <= gap + 1 else None

    @property
    def stalled_ns(self) -> float:
        """What the stalls add to the mean."""
        return self.rate * fmean(self._excess) if self.stalls else 0

    @property
    def mean_ns(self) -> int:
        return round(self._ordinary_ns + self.stalled_ns)

    @property
    def squared_error(self) -> float:
        """Of the mean, if the stalls come when they do."""
        error = variance(self.ordinary) / len(self.ordinary) if len(self.ordinary) > 1 else 0
        if self.interval:
            error += self.rate**2 * variance(self._excess) / len(self._excess)
        return error


def compare_means(old: StepTimes, new: StepTimes) -> tuple[int, int, int | None]:
    """The two means, and the noise of their difference, which is None with one step in each run."""
    on_schedule = bool(old.stalls) and old.stalls == new.stalls
    if on_schedule:  # so the longer run knows better how rare they are
        old.rate = new.rate = min(old.rate, new.rate)
    if len(old.times) == len(new.times) == 1:
        return old.mean_ns, new.mean_ns, None
    # Close to Student's t at 99%: few steps say little about their own spread.
    errors = 2.5 + 4 / max(len(old.ordinary) + len(new.ordinary) - 2, 1)
    noise = errors * sqrt(old.squared_error + new.squared_error)
    if old.stalls and not old.interval and not on_schedule:
        # What struck the baseline by chance can strike the next run more often, or less.
        most = 2 if new.stalls else 1
        noise += old.stalled_ns * min(most, 2.5 * sqrt(2 / len(old.stalls)))
    return old.mean_ns, new.mean_ns, round(noise)
