"""Turns one stream's work into slices that nest, one for each unbroken run of a range."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.export._perfetto import Clock
from rangesvc.trace.model import NONE, Column, gather

#: One level of a path: its row of `Timeline.slices` or NONE, the launch that a label belongs to, its name.
_Level = tuple[int, int, str]


@dataclass(slots=True)
class LaneSlice:
    name: str
    row: int  # of Timeline.slices; NONE for a part of a label's path
    depth: int
    start: int
    end: int


def lane_slices(attribution: Attribution, rows: Column, clock: Clock) -> list[LaneSlice]:
    """The lane for these rows of `Timeline.work`, with each slice before its children."""
    lane: list[LaneSlice] = []
    stack: list[LaneSlice] = []
    previous: list[_Level] = []
    for levels, start, end in _runs(attribution, rows):
        shared = 0
        for old, new in zip(previous, levels, strict=False):
            if old != new:
                break
            shared += 1
        for closed in stack[shared:]:  # where kernels overlap, the earlier range gives way
            closed.end = min(closed.end, start)
        del stack[shared:]
        for going_on in stack:
            going_on.end = max(going_on.end, end)
        for row, _, name in levels[shared:]:
            stack.append(LaneSlice(name, row, len(stack), start, end))
            lane.append(stack[-1])
        previous = levels
    if lane and not clock.is_exact(lane[-1].start):
        _fit_to_doubles(lane, clock)
    return _without_hidden(lane, clock)


def _runs(attribution: Attribution, rows: Column) -> Iterator[tuple[list[_Level], int, int]]:
    """In time order, each stretch of work that has the same ranges, with its start and end."""
    if not len(rows):
        return
    timeline = attribution.timeline
    work = timeline.work
    rows = rows[np.lexsort((-work.end[rows], work.start[rows]))]
    context, label = attribution.work_context[rows], attribution.work_label[rows]
    launch = np.where(work.launch[rows] == NONE, -2 - work.correlation[rows], work.launch[rows])
    keys = np.stack([context, label, np.where(label == NONE, NONE, launch)], axis=1)
    firsts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
    starts, ends = work.start[rows[firsts]], np.maximum.reduceat(work.end[rows], firsts)
    name_of = timeline.slices.name.item
    for key, start, end in zip(keys[firsts].tolist(), starts.tolist(), ends.tolist(), strict=True):
        levels = [(row, NONE, timeline.names[name_of(row)]) for row in attribution.contexts.slices(key[0])]
        if key[1] != NONE:
            levels += [(NONE, key[2], name) for name in attribution.labels[key[1]].path]
        yield levels, start, max(start, end)


def has_real_start(attribution: Attribution, clock: Clock) -> Column:
    """The rows of work, less those with the start of zero that a profiler writes when it lost the time."""
    timeline = attribution.timeline
    work = timeline.work
    launched = gather(timeline.calls.start, work.launch, np.iinfo(np.int64).max)
    return np.flatnonzero((work.start > clock.origin) | (launched <= work.start))


def _fit_to_doubles(lane: list[LaneSlice], clock: Clock) -> None:
    """Perfetto rounds a large start but not a duration. Trim the ends that this would push too far."""
    following: dict[int, int] = {}
    for piece in reversed(lane):
        following = {depth: start for depth, start in following.items() if depth <= piece.depth}
        seen = clock.seen(piece.start)
        piece.end = min([piece.end, *(piece.start + start - seen for start in following.values())])
        following[piece.depth] = seen
    stack: list[LaneSlice] = []
    for piece in lane:
        del stack[piece.depth :]
        if stack:
            parent = stack[-1]
            room = clock.seen(parent.start) + parent.end - parent.start - clock.seen(piece.start)
            piece.end = min(piece.end, parent.end, piece.start + room)
        stack.append(piece)


def _without_hidden(lane: list[LaneSlice], clock: Clock) -> list[LaneSlice]:
    """Leave out the empty slices that a viewer would take for children of the next range."""
    kept: list[LaneSlice] = []
    for piece in lane:
        if piece.end < piece.start:
            continue
        while (
            kept and kept[-1].depth >= piece.depth and clock.seen(kept[-1].start) == clock.seen(piece.start)
        ):
            kept.pop()
        kept.append(piece)
    return kept
