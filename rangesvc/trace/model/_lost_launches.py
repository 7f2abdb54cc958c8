"""Launches whose work the trace lacks."""

from __future__ import annotations

import numpy as np

from rangesvc.trace.model._intervals import covers, rows_by_value
from rangesvc.trace.model._timeline import CallKind, Column, Timeline


def launches_without_work(timeline: Timeline) -> Column:
    """Rows of `Timeline.calls`."""
    calls, launch = timeline.calls, timeline.work.launch
    has_work = np.isin(np.arange(len(calls)), launch)
    lacking = calls.are(CallKind.LAUNCH_KERNEL, CallKind.LAUNCH_GRAPH) & ~has_work
    # A runtime call and the driver call inside it are one launch.
    for _, rows in rows_by_value(calls.thread):
        found, bare = rows[has_work[rows]], rows[lacking[rows]]
        start, end = np.sort(calls.start[found]), np.sort(calls.end[found])
        holds = np.searchsorted(start, calls.end[bare]) > np.searchsorted(start, calls.start[bare])
        lacking[bare] = ~(holds | covers(start, end - 1, calls.start[bare]))
    return np.flatnonzero(lacking)
