"""Exact sums over intervals. NumPy's `bincount` would add them as floats."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model._timeline import Column


def gather(values: Column, rows: Column, default: int) -> Column:
    """`values[rows]`, with `default` where a row is NONE."""
    return np.append(values, default)[rows]


def sum_by_group(group: Column, values: Column, groups: int) -> Column:
    totals = np.zeros(groups, dtype=np.int64)
    np.add.at(totals, group, values)
    return totals


def union_by_group(group: Column, start: Column, end: Column, groups: int) -> Column:
    """The time that each group's intervals cover, counting overlaps once."""
    order = np.lexsort((start, group))
    group, start, end = group[order], start[order], end[order]
    # One running maximum serves all groups, if each group's ends rank above those of the groups before it.
    by_end = np.lexsort((end, group))
    rank = np.empty_like(by_end)
    rank[by_end] = np.arange(len(by_end))
    reach = end[by_end[np.maximum.accumulate(rank)]]
    covered_from = start.copy()
    follows = np.flatnonzero(group[1:] == group[:-1])
    covered_from[follows + 1] = np.maximum(start[follows + 1], reach[follows])
    return sum_by_group(group, np.maximum(end - covered_from, 0), groups)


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
