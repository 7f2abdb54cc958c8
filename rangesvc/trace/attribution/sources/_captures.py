"""Where a trace shows graphs being captured, and which ranges belong to a node."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.attribution._attribute import Attribution
from rangesvc.trace.model import NONE, Column, Label, Timeline, rows_by_value


class Capture(NamedTuple):
    thread: int
    start: int
    end: int


def calls_named(timeline: Timeline, pattern: str) -> NDArray[np.bool_]:
    """Which calls have a name that goes on with `pattern` after the vendor's prefix."""
    wanted = re.compile(f"(?:cuda|cu|hip)(?:{pattern})")
    names = [index for index, name in enumerate(timeline.names) if wanted.match(name)]
    return np.isin(timeline.calls.name, names)


def processes(timeline: Timeline) -> Column:
    """For each thread, a number that the threads of one process share."""
    numbers: dict[int | str, int] = {}
    return np.array([numbers.setdefault(each.pid, len(numbers)) for each in timeline.threads], dtype=np.int64)


def find_captures(timeline: Timeline) -> list[Capture]:
    """Those that begin and end in the trace, by start. Captures that overlap on a thread count as one."""
    calls = timeline.calls
    begins = calls_named(timeline, "StreamBeginCapture")
    edges = np.flatnonzero(begins | calls_named(timeline, "StreamEndCapture"))
    edges = edges[np.argsort(calls.start[edges], kind="stable")]
    captures = []
    for thread, rows in rows_by_value(calls.thread[edges]):
        starts: list[int] = []
        for row in edges[rows].tolist():
            if begins[row]:
                starts.append(calls.start.item(row))
            elif starts:
                start = starts.pop()
                if not starts:
                    captures.append(Capture(thread, start, calls.start.item(row)))
    return sorted(captures, key=lambda capture: capture.start)


def split_context(found: Attribution, context: int, start: int, end: int) -> tuple[tuple[str, ...], Label]:
    """The names of the ranges that were open all the way from `start` to `end`, and a label of the rest."""
    slices, rows = found.timeline.slices, found.contexts.slices(context)
    outer = [row for row in rows if slices.start[row] <= start and end <= slices.end[row]]
    return label_of(found.timeline, outer).path, label_of(found.timeline, rows, without=outer)


def label_of(timeline: Timeline, rows: list[int], without: Container[int] = ()) -> Label:
    """The names and args of slices, given outermost first."""
    slices, kept = timeline.slices, [row for row in rows if row not in without]
    args: dict[str, Any] = {}
    for index in slices.args[kept].tolist():
        if index != NONE:
            args |= timeline.args[index]
    return Label(tuple(timeline.names[name] for name in slices.name[kept].tolist()), args)
