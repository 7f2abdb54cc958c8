"""Finds the GPU records that a profiler got wrong."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.model import (
    NONE,
    Timeline,
    WorkKind,
    covered_until,
    gather,
    merge_intervals,
    rows_by_value,
)
from rangesvc.trace.summary._schema import Flag

Mask = NDArray[np.bool_]

# Neighbours on a stream do overlap a little, but one does not outlast several that follow it.
_OUTLASTED = 4


class WrongRecords:
    """Masks over `Timeline.work`. No record is in two of them."""

    def __init__(self, timeline: Timeline) -> None:
        work = self._work = timeline.work
        launched = gather(timeline.calls.start, work.launch, np.iinfo(np.int64).min)
        self.zero_start = _zero_starts(timeline, launched > 0)
        self.early = (work.start < launched) & ~self.zero_start
        self.overlong = _overlong(timeline, ~self.zero_start & (work.kind != WorkKind.GRAPH))
        self.early &= ~self.overlong
        #: The work whose times can place it in a step.
        self.trusted = ~self.zero_start & ~self.overlong

    def flags(self) -> list[Flag]:
        kinds = {
            "zero_start": (
                self.zero_start,
                "GPU events with a start of zero count in the totals, but not in busy or step time",
            ),
            "before_launch": (
                self.early,
                "GPU events are stamped before their launch, so busy and step time may be off",
            ),
            "overlong": (
                self.overlong,
                "GPU events run over many later ones on their stream, and may inflate totals and busy time",
            ),
        }
        ns = self._work.end - self._work.start
        return [
            Flag(0, kind, message, int(mask.sum()), sum(ns[mask].tolist()))
            for kind, (mask, message) in kinds.items()
            if mask.any()
        ]


def lossy_replay_flags(attribution: Attribution, trusted: Mask) -> list[Flag]:
    """The flag's `events` are the kernels that are missing, and its `ns` the gaps that they may fill."""
    lossy, work = attribution.lossy_replays, attribution.timeline.work
    if not len(lossy):
        return []
    _, start, end = merge_intervals(np.zeros_like(lossy.start), lossy.start, lossy.end)
    busy = np.diff(covered_until(work.start[trusted], work.end[trusted], np.stack([start, end])), axis=0)
    message = (
        "kernels are missing from graph replays, so GPU time is too low, and the gaps are not counted as idle"
    )
    return [Flag(0, "lost_kernels", message, int(lossy.missing.sum()), int((end - start).sum() - busy.sum()))]


def _zero_starts(timeline: Timeline, launched_later: Mask) -> Mask:
    """A trace's clock may really begin at zero. Then the rest of the trace lies close to it."""
    work = timeline.work
    zero: Mask = work.start == 0
    if not zero.any():
        return zero
    others = np.concatenate([work.start[~zero], timeline.calls.start, timeline.slices.start])
    far = len(others) > 1 and int(others.min()) > 10 * (int(others.max()) - int(others.min()))
    zero &= launched_later | ((work.launch == NONE) & far)
    return zero


def _overlong(timeline: Timeline, candidates: Mask) -> Mask:
    work, chosen = timeline.work, np.flatnonzero(candidates)
    found = np.zeros(len(work), dtype=bool)
    for _, on_stream in rows_by_value(work.stream[chosen]):
        rows = chosen[on_stream]
        rows = rows[np.lexsort((work.end[rows], work.start[rows]))]
        end = work.end[rows]
        # The others that ended before this one did, less all that began before it.
        outlasted = np.searchsorted(np.sort(end), end) - np.arange(len(rows))
        found[rows] = outlasted >= _OUTLASTED
    return found
