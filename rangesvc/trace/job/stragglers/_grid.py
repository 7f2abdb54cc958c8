"""Lines up the ranks' steps. Clocks disagree, so steps are matched by number or by order, never by time."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model import NONE, Column
from rangesvc.trace.summary import Range, Summary, counted_steps, job_ranks

#: Nanoseconds, with a row for each rank and a column for each step.
Times = NDArray[np.float64]


class Grid:
    """The ranks that can be compared, and the steps that they all have. A trace with no steps is one."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self.has_steps = bool(summary.steps)
        self._rank_of_source = job_ranks(summary).of_source
        self.ranks: list[int] = []
        #: Of the columns. The first rank's, if the ranks' numbers differ.
        self.numbers: list[int] = []
        #: False where steps were matched by order, so that a column may not be one step of the job.
        self.same_steps = True
        self._cell_of_step = np.full(len(summary.steps) + 1, NONE)
        if self.has_steps:
            self._match_steps()
        else:
            self._choose_ranks()
        self.shape = (len(self.ranks), len(self.numbers) or 1)
        self._row = {rank: row for row, rank in enumerate(self.ranks)}
        self._scale = np.ones((len(self.ranks), 1))
        if not self.has_steps and self.ranks:
            self._scale = self._equal_lengths()
        self._cell_of_period = self._place_periods()

    def of_steps(self, steps: list[int], ns: list[int]) -> Times:
        return self._add_up(self._cell_of_step[steps], ns)

    def of_periods(self, periods: list[int], ns: list[int]) -> Times:
        return self._add_up(self._cell_of_period[periods], ns)

    def of_range(self, row: Range, key: str) -> Times:
        """A figure of a range, in the step in which it began or launched its work."""
        if self.has_steps:
            return self.of_steps(row.by_step.index, getattr(row.by_step, key))
        rows = np.array([self._row.get(rank, NONE) for rank in row.by_rank.rank], dtype=np.int64)
        return self._add_up(rows, getattr(row.by_rank, key))

    def zeros(self) -> Times:
        return np.zeros(self.shape)

    def _add_up(self, cells: Column, ns: list[int]) -> Times:
        sums = np.bincount(cells + 1, ns, minlength=self.shape[0] * self.shape[1] + 1)  # NONE goes first
        return sums[1:].reshape(self.shape) * self._scale

    def _match_steps(self) -> None:
        summary = self._summary
        # A number comes again in each epoch, or each window, so a key has the number and its repeat.
        steps: defaultdict[int, dict[tuple[int, int], int]] = defaultdict(dict)
        repeats: Counter[tuple[int, int]] = Counter()
        stated = {source.job_rank for source in summary.sources if source.rank is not None}
        for index in counted_steps(summary):
            step = summary.steps[index]
            rank = self._rank_of_source[step.source]
            if rank is not None and (rank in stated or not stated):
                steps[rank][step.number, repeats[rank, step.number]] = index
                repeats[rank, step.number] += 1
        self.ranks = sorted(steps)
        if not steps:
            return
        first, shortest = steps[self.ranks[0]], min(map(len, steps.values()))
        shared = set(first).intersection(*steps.values())
        self.same_steps = 2 * len(shared) >= shortest
        if self.same_steps:
            keys = [key for key in first if key in shared]
            indices = [[steps[rank][key] for key in keys] for rank in self.ranks]
        else:
            keys = list(first)[:shortest]
            indices = [list(steps[rank].values())[:shortest] for rank in self.ranks]
        self.numbers = [number for number, _ in keys]
        self._cell_of_step[np.ravel(indices)] = np.arange(np.size(indices))

    def _choose_ranks(self) -> None:
        summary = self._summary
        stated = {source.job_rank for source in summary.sources if source.rank is not None}
        roots = (row.by_rank for row in summary.ranges if len(row.path) == 1)
        on_gpu = {rank for each in roots for rank, ns in zip(each.rank, each.gpu_ns, strict=True) if ns}
        self.ranks = [rank for rank in job_ranks(summary).numbers if rank in stated & (on_gpu or stated)]

    def _equal_lengths(self) -> Times:
        """A rank with more calls of everything was traced for longer, and is no slower for that.

        Each is scaled to the median rank by the range in which their calls differ least.
        """
        scale, least = np.ones_like(self._scale), np.full_like(self._scale, np.inf)
        parents = {row.path[:-1] for row in self._summary.ranges}
        for row in self._summary.ranges:
            counts = self.of_range(row, "count")
            spans_the_run = (counts == 1).all() and row.path in parents
            if counts.all() and not spans_the_run:
                ratio = median_low(counts.ravel().tolist()) / counts
                closer = np.abs(np.log(ratio)) < least
                scale[closer], least[closer] = ratio[closer], np.abs(np.log(ratio))[closer]
        return scale

    def _place_periods(self) -> Column:
        budget = self._summary.budget
        if budget is None:
            return np.zeros(0, dtype=np.int64)
        if self.has_steps:
            return self._cell_of_step[[NONE if step is None else step for step in budget.step]]
        ranks = (self._rank_of_source[source] for source in budget.source)
        return np.array(
            [NONE if rank is None else self._row.get(rank, NONE) for rank in ranks], dtype=np.int64
        )
