"""What the markers of `rangesvc profile` say about a trace from torch.profiler."""

from __future__ import annotations

import re

import numpy as np

from rangesvc._util import STEP_MARKER
from rangesvc.trace.model import NONE, Column, SliceKind, Timeline

_MARKER = re.compile(rf"{re.escape(STEP_MARKER)}([0-9]{{1,18}})")
_STEP_NAMES = ("step", "decode")
#: torch's own ranges, by the range of ours that says the same.
_REPEATS = {"fetch": "enumerate(DataLoader)#", "optimizer.step": "Optimizer.step#"}


def apply_step_markers(timeline: Timeline) -> None:
    """Number the steps, and leave the ranges that any other tool would have recorded."""
    slices, names = timeline.slices, timeline.names
    numbers = [int(match[1]) if (match := _MARKER.fullmatch(name)) else NONE for name in names]
    if max(numbers, default=NONE) == NONE:
        return
    number_of = np.array(numbers)[slices.name]
    repeated = tuple(theirs for ours, theirs in _REPEATS.items() if ours in names)
    # A profiler of the program's own marks its steps even while it waits for its turn.
    is_repeat = np.array([name.startswith(repeated) or name == "ProfilerStep" for name in names])[slices.name]
    is_kept = ~is_repeat & (number_of == NONE)

    slices.step = slices.step.copy()
    named = np.flatnonzero(np.array([name == "step" for name in names])[slices.name])
    markers = np.flatnonzero(number_of != NONE)
    for thread in np.unique(slices.thread[markers]).tolist():
        ranges = np.flatnonzero(is_kept & (slices.kind == SliceKind.RANGE) & (slices.thread == thread))
        ranges = ranges[np.lexsort((-slices.start[ranges], slices.end[ranges]))]
        own = markers[slices.thread[markers] == thread]
        ended = np.searchsorted(slices.end[ranges], slices.start[own], side="right")
        for marker, count in zip(own.tolist(), ended.tolist(), strict=True):
            # A marker follows the end of its step. One that was withdrawn has none, and so is no step.
            if count and names[slices.name[ranges[count - 1]]] in _STEP_NAMES:
                slices.step[_first_part(timeline, ranges[:count])] = number_of[marker]
            elif len(around := _steps_around(timeline, named, marker)):
                slices.step[around[slices.start[around].argmax()]] = number_of[marker]
    timeline.slices = slices.take(is_kept)


def _steps_around(timeline: Timeline, named: Column, marker: int) -> Column:
    """A range of the program's that is named `step` takes the place of ours, and ends later."""
    slices, time = timeline.slices, timeline.slices.start[marker]
    own = named[slices.thread[named] == slices.thread[marker]]
    around: Column = own[(slices.start[own] <= time) & (time < slices.end[own])]
    return around


def _first_part(timeline: Timeline, ranges: Column) -> int:
    """Of the last of these ranges, which an evaluation may have split."""
    slices, last = timeline.slices, int(ranges[-1])
    if not slices.continued[last]:
        return last
    firsts = ranges[(slices.name[ranges] == slices.name[last]) & (slices.continued[ranges] == 0)]
    return int(firsts[-1]) if len(firsts) else last
