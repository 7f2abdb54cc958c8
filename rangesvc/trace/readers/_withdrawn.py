"""A vendor's tool cannot take a range back, so it keeps steps that turned out to be none."""

from __future__ import annotations

import numpy as np

from rangesvc._util import END_OF_DATA
from rangesvc.trace.model import NONE, SliceKind, Timeline, rows_by_value
from rangesvc.trace.readers._builder import Builder


def add_end_of_data(out: Builder, thread: int, time: int) -> None:
    """A timeline has no marks, so this is a slice until `drop_steps_without_data` has seen it."""
    out.add_slice(SliceKind.OPERATOR, END_OF_DATA, thread, time, time)


def drop_steps_without_data(timeline: Timeline) -> None:
    """Such a step holds nothing but a fetch, with the mark inside. The fetch took real time, and stays."""
    slices, names = timeline.slices, timeline.names
    if END_OF_DATA not in names:
        return
    is_dropped = (slices.name == names.index(END_OF_DATA)) & (slices.kind == SliceKind.OPERATOR)
    marks = np.flatnonzero(is_dropped)
    for thread, at in rows_by_value(slices.thread[marks]):
        ranges = np.flatnonzero((slices.thread == thread) & (slices.kind == SliceKind.RANGE))
        ranges = ranges[np.lexsort((-slices.end[ranges], slices.start[ranges]))]
        starts, ends = slices.start[ranges], slices.end[ranges]
        for time in slices.start[marks[at]].tolist():
            fetch = int(np.searchsorted(starts, time, side="right")) - 1
            while fetch > 0 and ends[fetch] < time:  # the loader's own ranges
                fetch -= 1
            step = fetch - 1
            if step < 0 or [names[name] for name in slices.name[ranges[[step, fetch]]]] != ["step", "fetch"]:
                continue
            following = np.searchsorted(starts, ends[fetch], side="left")
            if ends[step] >= ends[fetch] and (following == len(starts) or starts[following] >= ends[step]):
                is_dropped[ranges[step]] = True
    timeline.slices = slices.take(~is_dropped)


def count_each_number_once(timeline: Timeline) -> None:
    """For steps that we numbered: one that was withdrawn left its number to the next."""
    slices = timeline.slices
    is_named_step = np.array([name == "step" for name in timeline.names], dtype=bool)[slices.name]
    steps = np.flatnonzero(is_named_step & (slices.step != NONE))
    for _, at in rows_by_value(slices.thread[steps]):
        own = steps[at][np.argsort(slices.start[steps[at]], kind="stable")]
        slices.step[own[:-1][slices.step[own[:-1]] == slices.step[own[1:]]]] = NONE
