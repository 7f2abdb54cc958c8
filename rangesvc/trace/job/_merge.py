"""Adds the summaries of several traces into one, and orders and prunes its tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.job.stragglers import compare_ranks, set_spreads
from rangesvc.trace.model import Column, TraceError, sum_by_group
from rangesvc.trace.summary import (
    METRICS,
    Amount,
    Budget,
    Gpu,
    Kernel,
    Range,
    RankSeries,
    Share,
    Summary,
    as_one_rank,
    build_summary,
    set_from_durations,
    whole_durations,
)
from rangesvc.trace.views import Grouping, flatten

_Path = tuple[str, ...]


class Part(NamedTuple):
    """One file's summary, with the durations that percentiles over all files need."""

    summary: Summary
    durations: dict[_Path, Column | None]
    #: The globs of `--rename` that fit one of its ranges.
    globs_used: frozenset[str] = frozenset()
    is_saved: bool = False


def part_of(attribution: Attribution, kernels: int | None, flat: bool = False) -> Part:
    durations = {attribution.paths.names(at): ns for at, ns in whole_durations(attribution).items()}
    return Part(build_summary(attribution, kernels, flat), durations)


class Total:
    """Takes one part at a time, and keeps no reference to it.

    The kernels' figures are exact if the parts list all their kernels. A range that ran in several parts
    loses its percentiles, which do not add up, unless they all give its durations.
    """

    def __init__(self) -> None:
        self._summary = Summary(ranges=[], gpu=Gpu(), budget=Budget())
        self._shares: dict[tuple[str, _Path], Share] = {}
        self._is_empty = True
        self._rows: dict[_Path, Range] = {}
        self._kernels: defaultdict[_Path, dict[str, Kernel]] = defaultdict(dict)
        #: None once a part could not give them.
        self._durations: dict[_Path, bytearray | None] = {}
        self._skipped: Counter[str] = Counter()
        # Until every rank is known, files with none have negative numbers.
        self._placeholders = count(-1, -1)

    def add(self, part: Part) -> None:
        total, summary = self._summary, part.summary
        if summary.by != total.by and not self._is_empty:
            raise TraceError("a summary that was saved with --by adds up only with others like it")
        total.by = summary.by
        stated = {source.job_rank: source.rank for source in summary.sources} or {0: None}
        ranks = {old: next(self._placeholders) if rank is None else rank for old, rank in stated.items()}
        for row in summary.ranges:
            if row.path in self._rows:
                _merge_metrics(self._rows[row.path], row)
            else:
                self._rows[row.path] = Range(row.path, **{m.key: getattr(row, m.key) for m in METRICS})
            _add_series(self._rows[row.path], row, len(total.steps), ranks)
            _add_kernels(self._kernels[row.path], row.kernels)
            self._add_durations(row, part.durations)
        _add_gpu(total.gpu, summary.gpu, is_first=self._is_empty)
        self._is_empty = False
        _add_kernels(self._kernels[()], summary.gpu.kernels)
        self._add_budget(summary.budget)
        sources = len(total.sources)
        total.steps += [replace(step, source=step.source + sources) for step in summary.steps]
        total.warnings += [replace(flag, source=flag.source + sources) for flag in summary.warnings]
        total.sources += [replace(source, job_rank=ranks[source.job_rank]) for source in summary.sources]
        total.open_ranges += [replace(each, source=each.source + sources) for each in summary.open_ranges]
        total.failed += summary.failed
        total.communication = list(dict.fromkeys(total.communication + summary.communication))
        self._skipped.update(summary.skipped)

    def _add_budget(self, added: Budget | None) -> None:
        """Call this before the part's sources and steps are added."""
        total, budget = self._summary, self._summary.budget
        if budget is None or added is None:
            total.budget = None
            return
        earlier = len(budget.period_ns)
        budget.source += [source + len(total.sources) for source in added.source]
        budget.step += [None if step is None else step + len(total.steps) for step in added.step]
        budget.period_ns += added.period_ns
        budget.between_ns += added.between_ns
        budget.starved_between_ns += added.starved_between_ns
        budget.pace_ns += added.pace_ns
        for share in added.shares:
            if (share.kind, share.path) not in self._shares:
                budget.shares.append(Share(share.kind, share.path))
                self._shares[share.kind, share.path] = budget.shares[-1]
            known = self._shares[share.kind, share.path]
            known.period += [period + earlier for period in share.period]
            known.ns += share.ns

    def _add_durations(self, row: Range, durations: dict[_Path, Column | None]) -> None:
        known, ns = self._durations.setdefault(row.path, bytearray()), durations.get(row.path)
        if known is not None and ns is not None:
            known += ns.tobytes()
        elif row.path in durations or row.cpu_p50_ns is not None or (row.cpu_ns and not row.unfinished):
            self._durations[row.path] = None

    def finish(self, kernels: int | None) -> Summary:
        total = self._summary
        taken = {source.job_rank for source in total.sources}
        free = (rank for rank in count() if rank not in taken)
        numbers = dict(zip(range(-1, next(self._placeholders), -1), free, strict=False))
        for source in total.sources:
            source.job_rank = numbers.get(source.job_rank, source.job_rank)
        total.ranges, total.skipped = arrange(self._rows.values()), dict(self._skipped)
        total.gpu.kernels = _top(self._kernels[()], kernels)
        for row in total.ranges:
            row.kernels = _top(self._kernels[row.path], kernels)
            row.by_rank = _one_entry_each(row.by_rank, numbers)
            if durations := self._durations[row.path]:
                set_from_durations(row, np.sort(np.frombuffer(durations, dtype=np.int64)))
        compare_ranks(total)
        return total

    def finish_flat(self, kernels: int | None, by: Grouping) -> Summary:
        """A row for each name. The stragglers are found first, while there is still a tree."""
        tree = self.finish(None)
        durations = {
            path: None if ns is None else np.frombuffer(ns, dtype=np.int64)
            for path, ns in self._durations.items()
            if ns != b""
        }
        flat = flatten(tree, by, durations)
        flat.gpu.kernels = flat.gpu.kernels[:kernels]
        for row in flat.ranges:
            row.kernels = row.kernels[:kernels]
        set_spreads(flat)
        return flat


def _merge_metrics(total: Range, row: Range) -> None:
    ran_before = total.count > 0
    for metric in METRICS:
        known, added = getattr(total, metric.key), getattr(row, metric.key)
        if metric.of_durations and not (ran_before and row.count):
            merged = known if ran_before else added  # the other side has no durations
        else:
            merged = metric.merged(known, added)
        setattr(total, metric.key, merged)


def _add_series(total: Range, row: Range, earlier_steps: int, ranks: dict[int, int]) -> None:
    by_step = replace(row.by_step, index=[index + earlier_steps for index in row.by_step.index])
    by_rank = row.by_rank if row.by_rank.rank else as_one_rank(row, next(iter(ranks)))
    by_rank = replace(by_rank, rank=[ranks[rank] for rank in by_rank.rank])
    for known, added in ((total.by_step, by_step), (total.by_rank, by_rank)):
        columns = astuple(added)
        for column, more in zip(astuple(known), columns, strict=True):
            column += more or [0] * len(columns[0])  # a saved summary may lack `communication_ns`


def _one_entry_each(series: RankSeries, numbers: dict[int, int]) -> RankSeries:
    ranks, entry = np.unique([numbers.get(rank, rank) for rank in series.rank], return_inverse=True)
    sums = (
        sum_by_group(entry, np.array(column, dtype=np.int64), len(ranks)) for column in astuple(series)[1:]
    )
    return RankSeries(ranks.tolist(), *(column.tolist() for column in sums))


def _add_gpu(total: Gpu, gpu: Gpu, *, is_first: bool) -> None:
    for metric in METRICS:
        if metric.total:
            known, added = getattr(total, metric.total), getattr(gpu, metric.total)
            setattr(total, metric.total, added if is_first else metric.merged(known, added))
    _add_amounts(total.unattributed, gpu.unattributed)
    _add_amounts(total.graph_matched, gpu.graph_matched)
    _add_amounts(total.graph_unmatched, gpu.graph_unmatched)


def _add_amounts(total: dict[str, Amount], amounts: dict[str, Amount]) -> None:
    for key, amount in amounts.items():
        known = total.get(key, Amount())
        total[key] = Amount(known.events + amount.events, known.ns + amount.ns)


def _add_kernels(total: dict[str, Kernel], kernels: list[Kernel]) -> None:
    for kernel in kernels:
        if known := total.get(kernel.name):
            known.events += kernel.events
            known.ns += kernel.ns
        else:
            total[kernel.name] = replace(kernel)


def _top(kernels: dict[str, Kernel], most: int | None) -> list[Kernel]:
    return sorted(kernels.values(), key=lambda kernel: (-kernel.ns, kernel.name))[:most]


def arrange(
    ranges: Iterable[Range], key: Callable[[Range], int | str] | None = None, depth: int | None = None
) -> list[Range]:
    """Order rows depth first, and siblings by `key`. Rows below `depth` count as part of their ancestor."""
    children = defaultdict(list)
    for row in ranges if key is None else sorted(ranges, key=key):
        children[row.path[:-1]].append(row)
    ordered, pending = [], children[()][::-1]
    while pending:
        row = pending.pop()
        if len(row.path) == depth:
            row = replace(row, **{m.key: getattr(row, m.self_of) for m in METRICS if m.self_of})
        else:
            pending += reversed(children[row.path])
        ordered.append(row)
    return ordered
