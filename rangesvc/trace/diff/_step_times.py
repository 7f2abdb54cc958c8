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
    count = 1 if len(times) >= _FEWEST_TO_SPARE_ONE or times[0] > _longest_ordinary(times[1:]) else 0
    longest = _longest_ordinary(times[max(len(times) // 3, 1) :])  # of the steps that cannot be a warm-up
    while count < len(times) // 3 and min(times[: count + 1]) > longest:
        count += 1
    return count


def _longest_ordinary(times: Sequence[int]) -> float:
    centre = median_low(times)
    deviation = median_low(abs(ns - centre) for ns in times)
    return centre + max(_STALL_DEVIATIONS * deviation, _STALL_PART * centre)


class StepTimes:
    """Ordinary steps and stalls, apart. As one sample, new stalls would hide in the noise that they make."""

    def __init__(self, times: Sequence[int], baseline: StepTimes | None = None) -> None:
        self.times = times
        longest = _longest_ordinary(times)
        if baseline and 4 * sum(ns <= baseline.longest for ns in times) >= len(times):
            longest = min(longest, baseline.longest)  # stalls can be half of the steps, and so the median
        self.longest: float = longest
        self.ordinary = [ns for ns in times if ns <= longest]
        self.stalls = [at for at, ns in enumerate(times) if ns > longest]
        self._ordinary_ns = fmean(self.ordinary)
        self._excess = [times[at] - self._ordinary_ns for at in self.stalls]
        self.interval = self._interval()
        #: Stalls per step. For those that come at an interval, it does not depend on where the run ends.
        self.rate = 1 / self.interval if self.interval else len(self.stalls) / len(times)

    def _interval(self) -> int | None:
        gaps = {later - earlier for earlier, later in pairwise(self.stalls)}
        # A few stalls are evenly spaced by chance, so the fewer they are, the more alike they must be.
        if len(gaps) != 1 or max(self._excess) > 0.75 * len(self.stalls) * min(self._excess):
            return None
        gap = gaps.pop()
        # A stall that would follow the last step is not in the trace, so that end has one step to spare.
        return gap if self.stalls[0] < gap and len(self.times) - self.stalls[-1] <= gap + 1 else None

    @property
    def stalled_ns(self) -> float:
        """What the stalls add to the mean."""
        return self.rate * fmean(self._excess) if self.stalls else 0

    def excess_not_in(self, other: StepTimes) -> list[float]:
        """Of the stalls that the other run lacks. Two ranks can feel one stall a step apart."""
        theirs = dict(zip(other.stalls, other._excess, strict=True))
        lacking = []
        for at, ns in zip(self.stalls, self._excess, strict=True):
            twins = [near for near in (at, at - 1, at + 1) if theirs.get(near, 0) >= ns / 2]
            if twins:
                del theirs[twins[0]]
            else:
                lacking.append(ns)
        return lacking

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
    by_chance = [] if old.stalls == new.stalls else old.excess_not_in(new)
    if not by_chance and len(old.stalls) == len(new.stalls):  # the longer run knows better how rare they are
        old.rate = new.rate = min(old.rate, new.rate)
    if len(old.times) == len(new.times) == 1:
        return old.mean_ns, new.mean_ns, None
    # Close to Student's t at 99%: few steps say little about their own spread.
    errors = 2.5 + 4 / max(len(old.ordinary) + len(new.ordinary) - 2, 1)
    noise = errors * sqrt(old.squared_error + new.squared_error)
    if by_chance and not old.interval:
        # What struck the baseline by chance can strike the next run more often, or less.
        most = 2 if new.stalls else 1
        noise += sum(by_chance) / len(old.times) * min(most, 2.5 * sqrt(2 / len(by_chance)))
    return old.mean_ns, new.mean_ns, round(noise)
