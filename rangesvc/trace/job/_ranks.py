"""Compares the ranks of a job: each range's spread, and the rank that the others wait for.

Ranks that synchronise all take equally long over a step. So the straggler shows as extra time in some
ranges and less in those that wait, and the task is to tell which are which.
See docs/reference/attribution.md.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from statistics import median_high, median_low
from typing import Literal, NamedTuple

import numpy as np

from rangesvc._util import format_duration
from rangesvc.trace.model import NONE, Column
from rangesvc.trace.summary import (
    Range,
    Spread,
    Straggler,
    Summary,
    counted_steps,
    is_communication,
    typical_step,
)

#: A straggler costs at least this much of a step.
LEAST_PERCENT = 5
#: Three standard errors of a median, in median absolute deviations of a single step.
_NOISE_DEVIATIONS = 3 * 1.2533 * 1.4826

_STEP = re.compile(r"(profiler|train|training)?[-_ ]?step|iteration", re.I)
_MAY_WAIT = re.compile(r"^\W*(\w+[.: ]+)?backward([-_ ]pass)?\W*$|wait|(?<!a)sync|barrier|::item$", re.I)

_Path = tuple[str, ...]


class _Waiting(IntEnum):
    """How likely a range's own time is to be a wait for other ranks."""

    NO = 0
    STEP = 1
    LIKELY = 2
    COLLECTIVE = 3


class _Gap(NamedTuple):
    """For each rank: its time in a typical step, and how far that is beyond the others' and beyond noise."""

    ns: Column
    others_ns: Column
    excess: Column


def spread(row: Range) -> Spread:
    measure: Literal["gpu_ns", "cpu_ns"] = "gpu_ns" if row.gpu_events else "cpu_ns"
    times: list[int] = getattr(row.by_rank, measure)
    median = (median_low(times) + median_high(times)) // 2
    return Spread(measure, min(times), median, max(times), row.by_rank.rank[np.argmax(times)])


class _Job:
    """The steps of the ranks that can be compared. With no steps, each rank's whole trace is one."""

    def __init__(self, summary: Summary) -> None:
        self.rows, self.has_gpu = summary.ranges, bool(summary.gpu.events)
        self.has_steps = bool(summary.steps)
        ranked = {source.job_rank for source in summary.sources if source.rank is not None}
        if self.has_steps:
            owner = np.array([summary.sources[step.source].job_rank for step in summary.steps])
            usable = np.isin(np.arange(len(owner)), counted_steps(summary))
            if ranked:
                usable &= np.isin(owner, list(ranked))
        else:
            owner = np.array(sorted({source.job_rank for source in summary.sources}))
            usable = np.isin(owner, list(ranked & (_ranks_with_gpu_work(self.rows) or ranked)))
        self._owner, self._steps = owner, np.flatnonzero(usable)
        self.ranks, self._rank_index, self._counts = np.unique(
            owner[usable], return_inverse=True, return_counts=True
        )
        self._first = np.cumsum(self._counts) - self._counts
        self.children: defaultdict[_Path, list[Range]] = defaultdict(list)
        for row in self.rows:
            self.children[row.path[:-1]].append(row)
        if self.has_steps:
            self.step_ns = np.array([step.ns for step in summary.steps], dtype=np.int64)[usable]
        else:
            self._lengths = self._trace_lengths()
            self.step_ns = np.maximum(self.of_children((), "cpu_ns"), self.of_children((), "gpu_ns"))

    def typical_step_ns(self, summary: Summary) -> int:
        if self.has_steps:
            return summary.steps[typical_step(summary.steps, self._steps.tolist())].ns
        return int(median_low(self.step_ns.tolist()))

    def times(self, row: Range, key: str) -> Column:
        """A range's time in each step. `work_ns` is GPU time less communication."""
        if key == "work_ns":
            return self.times(row, "gpu_ns") - self.times(row, "communication_ns")
        if self.has_steps:
            times = np.zeros(len(self._owner), dtype=np.int64)
            times[row.by_step.index] = getattr(row.by_step, key)
            return times[self._steps]
        calls, usual_calls = self._lengths
        whole, rest = np.divmod(self._by_rank(row, key), calls)
        scaled: Column = whole * usual_calls + rest * usual_calls // calls
        return scaled

    def _by_rank(self, row: Range, key: str) -> Column:
        values = np.zeros(len(self._owner), dtype=np.int64)
        values[np.searchsorted(self._owner, row.by_rank.rank)] = getattr(row.by_rank, key)
        return values[self._steps]

    def _trace_lengths(self) -> tuple[Column, Column]:
        """Each rank's calls and the median rank's, of the range in which they differ least.

        A rank with more calls of everything was traced for longer, and is no slower for that.
        """
        calls, usual_calls = np.ones((2, len(self.ranks)), dtype=np.int64)
        least = np.full(len(self.ranks), np.inf)
        for row in self.rows:
            counts = self._by_rank(row, "count")
            spans_the_run = (counts == 1).all() and self.children[row.path]
            if len(counts) and counts.all() and not spans_the_run:
                usual = median_low(counts.tolist())
                difference = np.abs(np.log(counts / usual))
                closer = difference < least
                calls[closer], usual_calls[closer], least[closer] = counts[closer], usual, difference[closer]
        return calls, usual_calls

    def of_children(self, path: _Path, key: str) -> Column:
        zeros = np.zeros(len(self._steps), dtype=np.int64)
        return sum((self.times(child, key) for child in self.children[path]), zeros)

    def gap(self, times: Column) -> _Gap:
        typical = self._medians(times)
        deviation = self._medians(np.abs(times - typical[self._rank_index]))
        noise = _NOISE_DEVIATIONS * deviation / np.sqrt(self._counts)
        others = _median_of_others(typical)
        beyond_noise = np.abs(typical - others) > np.hypot(noise, np.median(noise))
        return _Gap(typical, others, np.where(beyond_noise, typical - others, 0))

    def _medians(self, times: Column) -> Column:
        medians: Column = times[np.lexsort((times, self._rank_index))][self._first + self._counts // 2]
        return medians


def _ranks_with_gpu_work(rows: list[Range]) -> set[int]:
    roots = (row.by_rank for row in rows if len(row.path) == 1)
    return {rank for series in roots for rank, ns in zip(series.rank, series.gpu_ns, strict=True) if ns}


def _median_of_others(values: Column) -> Column:
    """The higher of two middles, so that a rank never stands out where half of the others are as slow."""
    ordered, middle = np.sort(values), (len(values) - 1) // 2
    result: Column = np.where(values <= ordered[middle], ordered[middle + 1], ordered[middle])
    return result


def _with_waiting(rows: list[Range]) -> Iterator[tuple[Range, _Waiting]]:
    kinds: dict[_Path, _Waiting] = {(): _Waiting.NO}
    for row in rows:
        name = row.path[-1]
        if kinds[row.path[:-1]] == _Waiting.COLLECTIVE or is_communication(name):
            kinds[row.path] = _Waiting.COLLECTIVE
        elif _MAY_WAIT.search(name) and not any("backward" in outer.lower() for outer in row.path[:-1]):
            kinds[row.path] = _Waiting.LIKELY
        else:
            kinds[row.path] = _Waiting.STEP if _STEP.fullmatch(name) else _Waiting.NO
        yield row, kinds[row.path]


def _collective_times(job: _Job) -> Column:
    times = job.of_children((), "communication_ns")
    if times.any():
        return times
    # One wait shows in several ranges, such as `DDP.wait` and `gloo:all_reduce`: the longest stands for it.
    by_name: defaultdict[str, Column] = defaultdict(lambda: np.zeros_like(times))
    for row in job.rows:
        if is_communication(row.path[-1]) and not any(map(is_communication, row.path[:-1])):
            by_name[row.path[-1]] += job.times(row, "cpu_ns")
    longest: Column = np.maximum.reduce([times, *by_name.values()])
    return longest


class _Work:
    """Each rank's extra work in each range, children apart, by CPU or by GPU time."""

    def __init__(self, job: _Job, key: str, collectives: _Gap) -> None:
        self._key = key
        more, less = np.zeros((2, len(_Waiting), len(job.ranks)), dtype=np.int64)
        self._extras: list[tuple[_Path, _Waiting, Column]] = []
        for row, kind in _with_waiting(job.rows):
            kind = kind if key == "cpu_ns" else _Waiting.NO  # on a GPU only collectives wait
            own = np.maximum(job.times(row, key) - job.of_children(row.path, key), 0)
            excess = job.gap(own).excess
            more[kind] += np.maximum(excess, 0)
            less[kind] += np.maximum(-excess, 0)
            if (excess > 0).any():
                self._extras.append((row.path, kind, np.maximum(excess, 0)))
        less[_Waiting.COLLECTIVE] = np.maximum(less[_Waiting.COLLECTIVE], -collectives.excess)
        # Where a wait can hide, extra time is work only if the rank makes up for it in a likelier wait.
        self._is_work = np.array([2 * less[kind + 1 :].sum(axis=0) >= more[kind] for kind in _Waiting])
        self._is_work[_Waiting.NO], self._is_work[_Waiting.COLLECTIVE] = True, False
        extra = np.where(self._is_work, more, 0).sum(axis=0)
        # The stages of a pipeline each have work that the others lack.
        self.excess: Column = extra - _median_of_others(extra)
        self.excess[2 * collectives.excess > self.excess] = 0
        if key == "cpu_ns" and job.has_steps:  # a background thread's work holds nobody up
            longer = np.maximum(job.gap(job.step_ns).excess, 0)
            self.excess[2 * (less.sum(axis=0) + longer) < self.excess] = 0

    def explain(self, at: int, period: str) -> tuple[_Path, str]:
        """The deepest range with over half of a rank's extra work, and a sentence about it."""
        below: defaultdict[_Path, int] = defaultdict(int)
        for path, kind, extra in self._extras:
            if extra[at] and self._is_work[kind, at]:
                for depth in range(len(path) + 1):
                    below[path[:depth]] += int(extra[at])
        path = max((path for path, ns in below.items() if 2 * ns > below[()]), key=len, default=())
        measure = "CPU" if self._key == "cpu_ns" else "GPU"
        finding = f"does {format_duration(self.excess[at])} more {measure} work{period} than the median rank"
        if path:
            finding += f"; {'/'.join(path)} accounts for {format_duration(min(below[path], self.excess[at]))}"
        return path, finding


def find_straggler(summary: Summary) -> Straggler | None:
    if len({source.job_rank for source in summary.sources}) < 2:
        return None
    job = _Job(summary)
    if len(job.ranks) < 2:
        return None
    step_ns = job.typical_step_ns(summary)
    least = max(step_ns * LEAST_PERCENT // 100, 1)
    collectives = job.gap(_collective_times(job))
    saved = np.where(collectives.ns > 0, -collectives.excess, 0)  # a rank with none takes no part in them
    awaited = int(np.argmax(saved)) if saved.max() >= least else NONE
    keys = ["work_ns"] if job.has_gpu else []
    # A host that runs ahead of its GPU holds nobody up, so its time counts only if the collectives say so.
    if not job.has_gpu or awaited != NONE:
        keys.append("cpu_ns")
    period = f" in a step of {format_duration(step_ns)}" if job.has_steps else " over the trace"
    for key in keys:
        work = _Work(job, key, collectives)
        at = int(np.argmax(work.excess))
        if awaited != NONE and 2 * saved[at] < saved[awaited]:
            at = awaited
        if work.excess[at] >= max(least, 0 if awaited == NONE else saved[at] // 3):
            path, finding = work.explain(at, period)
            return _straggler(job, at, path, int(work.excess[at]), finding, collectives)
    if awaited == NONE:
        return None
    finding = f"keeps the others waiting for {format_duration(saved[awaited])}{period}; no range explains it"
    return _straggler(job, awaited, (), int(saved[awaited]), finding, collectives)


def _straggler(job: _Job, at: int, path: _Path, excess_ns: int, finding: str, collectives: _Gap) -> Straggler:
    rank = int(job.ranks[at])
    evidence = f"Rank {rank} {finding}."
    if collectives.excess[at] < 0:
        own, others = format_duration(collectives.ns[at]), format_duration(collectives.others_ns[at])
        evidence += f" It spends {own} in collectives, and the median rank {others}."
    return Straggler(rank, path, excess_ns, evidence)
