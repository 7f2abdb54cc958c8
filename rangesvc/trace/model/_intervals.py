"""Exact sums over intervals. NumPy's `bincount` would add them as floats."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model._timeline import NONE, Column


def gather(values: Column, rows: Column, default: int) -> Column:
    """`values[rows]`, with `default` where a row is NONE."""
    return np.append(values, default)[rows]


def value_at(changes: Column, values: Column, times: Column) -> Column:
    """The value from the last of the sorted `changes` at or before each time, or NONE before the first."""
    return gather(values, np.searchsorted(changes, times, side="right") - 1, NONE)


def sum_by_group(group: Column, values: Column, groups: int) -> Column:
    totals = np.zeros(groups, dtype=np.int64)
    np.add.at(totals, group, values)
    return totals


def merge_intervals(group: Column, start: Column, end: Column) -> tuple[Column, Column, Column]:
    """Replace the intervals that overlap within a group by one. The result is by group, and then by start."""
    if not len(group):
        return group, start, end
    # With starts and ends sorted apart, there is a gap wherever the next start lies past this end.
    start, end, group = start[np.lexsort((start, group))], end[np.lexsort((end, group))], np.sort(group)
    gap = (group[1:] != group[:-1]) | (start[1:] > end[:-1])
    first, last = np.append(True, gap), np.append(gap, True)
    return group[first], start[first], end[last]


def union_by_group(group: Column, start: Column, end: Column, groups: int) -> Column:
    """The time that each group's intervals cover, counting overlaps once."""
    group, start, end = merge_intervals(group, start, end)
    return sum_by_group(group, end - start, groups)


def covered_until(start: Column, end: Column, times: Column) -> Column:
    """The time that the intervals cover before each of `times`, counting overlaps once."""
    if not len(start):
        return np.zeros_like(times)
    _, start, end = merge_intervals(np.zeros_like(start), start, end)
    last = np.maximum(np.searchsorted(start, times, side="right") - 1, 0)
    still_to_come = end[last] - np.clip(times, start[last], end[last])
    covered: Column = np.cumsum(end - start)[last] - still_to_come
    return covered


def covers(starts: Column, ends: Column, times: Column) -> NDArray[np.bool_]:
    """Whether each time lies in one of the intervals, their ends included."""
    begun = np.searchsorted(np.sort(starts), times, side="right")
    inside: NDArray[np.bool_] = begun > np.searchsorted(np.sort(ends), times, side="left")
    return inside


def rows_by_value(values: Column) -> Iterator[tuple[int, Column]]:
    """Each distinct value, with the rows that have it, in their order."""
    order = np.argsort(values, kind="stable")
    if len(order):
        ordered = values[order]
        edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(order)]
        for first, last in pairwise(edges):
            yield int(ordered[first]), order[first:last]
