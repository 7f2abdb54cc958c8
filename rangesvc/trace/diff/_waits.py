"""Keeps the blame off ranks that only wait: a collective lasts until the last rank arrives."""

from __future__ import annotations

from collections import Counter, defaultdict
from fractions import Fraction

from rangesvc.trace.diff._change import Limits, change_between
from rangesvc.trace.diff._costs import Cost, Run, slowest_of
from rangesvc.trace.diff._pairs import Path
from rangesvc.trace.diff._schema import Change, Growth


def excuse_waits(changes: list[Change], runs: tuple[Run, Run], limits: Limits, *, per_step: bool) -> None:
    """Judge each failed range again, with its collectives as short as on the rank that waits least."""
    failed = [change for change in changes if change.regression]
    if not failed or not per_step or runs[1].ranks < 2:
        return
    old, new = (_Exchanges(run) for run in runs)
    for change in failed:
        if change.path not in new.ns or change.before_path is None:
            continue
        (own_then, then), (own_now, now) = old.costs(change.before_path), new.costs(change.path)
        if not change_between(change.path, then, now, Fraction(change.share_percent), limits).regression:
            change.regression, change.waiting = False, True
        else:  # a slower exchange is no one rank's
            change.after_rank = now.rank if 2 * (own_now - own_then) > now.ns - then.ns else None


def excuse_unmarked_waits(changes: list[Change], growth: Growth) -> None:
    """On the CPU a wait may have no range of its own. Once the late ranks are known, it is on the others."""
    for change in changes:
        if change.regression and growth.ranks and change.after_rank not in growth.ranks:
            if change.path == growth.path[: len(change.path)]:
                change.after_rank = growth.ranks[0]
            else:
                change.regression, change.waiting = False, True


class _Exchanges:
    """The time that each range spends in collectives."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: By path, then by the index of the step.
        self.ns: defaultdict[Path, Counter[int]] = defaultdict(Counter)
        for path, row in run.rows.items():
            series = row.by_step
            if run.measure == "gpu_ns":
                if any(series.communication_ns):
                    self.ns[path].update(dict(zip(series.index, series.communication_ns, strict=True)))
            elif any(map(run.summary.is_communication, path)):
                is_outermost = not any(map(run.summary.is_communication, path[:-1]))
                for depth in range(1 if is_outermost else len(path), len(path) + 1):
                    self.ns[path[:depth]].update(dict(zip(series.index, series.cpu_ns, strict=True)))

    def costs(self, path: Path) -> tuple[int, Cost]:
        """A range's own work on its slowest rank, and that together with its shortest exchange."""
        run, exchanged = self._run, self.ns[path]
        series = run.rows[path].by_step
        times = zip(series.index, getattr(series, run.measure), strict=True)
        own = slowest_of(run.by_rank((index, ns - exchanged[index]) for index, ns in times))
        least = min(run.by_rank(exchanged.items()), key=lambda cost: cost.ns, default=Cost())
        spread_ns = (own.spread_ns or 0) + (least.spread_ns or 0)
        return own.ns, own._replace(ns=own.ns + least.ns, spread_ns=spread_ns)
