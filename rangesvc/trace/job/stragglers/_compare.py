"""Puts the verdict on the ranks into a summary, and makes each range's slowest rank agree with it."""

from __future__ import annotations

from statistics import median_high, median_low
from typing import Literal

import numpy as np

from rangesvc.trace.job.stragglers._accounts import Accounts
from rangesvc.trace.job.stragglers._grid import Grid
from rangesvc.trace.job.stragglers._hangs import find_hang
from rangesvc.trace.job.stragglers._slow import SlowRanks, Verdict
from rangesvc.trace.summary import Range, Spread, Straggler, Summary, job_ranks
from rangesvc.waits import Odds, Waits


def compare_ranks(summary: Summary) -> None:
    if len(job_ranks(summary).numbers) < 2:
        return
    hang, grid, slow = find_hang(summary), Grid(summary), Verdict([])
    # With no steps to leave it out by, the time of a hang would count as work.
    if len(grid.ranks) > 1 and (grid.has_steps or not hang):
        slow = SlowRanks(Accounts(summary, grid)).verdict()
    hang = hang or Verdict([])
    hung = {straggler.rank for straggler in hang.stragglers}
    summary.stragglers = hang.stragglers + [each for each in slow.stragglers if each.rank not in hung]
    summary.straggler = next(iter(summary.stragglers), None)
    summary.straggler_doubt = None if hung else hang.doubt or slow.doubt
    set_spreads(summary)


def set_spreads(summary: Summary) -> None:
    waits = Waits(bool(summary.steps), summary.is_communication)
    has_ranks = len(job_ranks(summary).numbers) > 1
    for row in summary.ranges:
        row.ranks = _spread(row, summary.stragglers, waits) if has_ranks and row.by_rank.rank else None


def _spread(row: Range, stragglers: list[Straggler], waits: Waits) -> Spread:
    measure: Literal["gpu_ns", "cpu_ns"] = "gpu_ns" if row.gpu_events else "cpu_ns"
    times: list[int] = getattr(row.by_rank, measure)
    median = (median_low(times) + median_high(times)) // 2
    return Spread(measure, min(times), median, max(times), _slowest(row, times, stragglers, waits))


def _slowest(row: Range, times: list[int], stragglers: list[Straggler], waits: Waits) -> int:
    """The rank that takes longest, but for waiting: to wait long is to have been quick."""
    ranks = row.by_rank.rank
    present = [straggler for straggler in stragglers if straggler.rank in ranks]
    for straggler in present:
        if straggler.path[: len(row.path)] == row.path:
            return straggler.rank
    waited = np.array(row.by_rank.communication_ns)
    only_waits = 2 * waited.sum() > sum(times) if row.gpu_events else waits.odds(row.path) == Odds.WAIT
    if present:
        main = present[0]
        lost = main.excess_ns * max(len(main.steps), 1)
        holds_the_wait = 4 * (max(times) - times[ranks.index(main.rank)]) >= lost
        if only_waits or holds_the_wait or waits.odds(row.path) >= Odds.STEP:
            return main.rank
    return ranks[np.argmin(times) if only_waits else np.argmax(times - waited)]
