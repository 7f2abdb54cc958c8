"""Steps for a trace that marks none, from the range that PyTorch puts round an optimizer's step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rangesvc.trace.advice._blockers import named
from rangesvc.trace.attribution import Attribution
from rangesvc.trace.model import NONE, Column, Slices, gather


def with_optimizer_steps(attribution: Attribution) -> Attribution | None:
    """Each step ends where the first optimizer's does. The result is fit for advice only."""
    timeline, slices, calls = attribution.timeline, attribution.timeline.slices, attribution.timeline.calls
    rows = np.flatnonzero(named(timeline, slices.name, lambda name: name.startswith("Optimizer.step#")))
    if not len(rows):
        return None
    first = rows[slices.start[rows].argmin()]
    rows = rows[(slices.name[rows] == slices.name[first]) & (slices.thread[rows] == slices.thread[first])]
    rows = rows[np.argsort(slices.start[rows])]
    rows = rows[np.append(True, slices.start[rows[1:]] >= np.maximum.accumulate(slices.end[rows])[:-1])]
    ends, count = slices.end[rows], len(rows) - 1
    if not count:
        return None
    added = slices.take(rows[1:])
    added.start, added.step = ends[:-1], np.arange(1, count + 1)
    steps = len(slices) + np.arange(count)
    pid = timeline.threads[slices.thread[first]].pid
    in_process = np.array([thread.pid == pid for thread in timeline.threads])

    def step_at(thread: Column, time: Column) -> Column:
        at = np.searchsorted(ends, time, side="right") - 1
        return gather(steps, np.where(in_process[thread] & (at < count), at, NONE), NONE)

    columns = {name: np.append(getattr(slices, name), getattr(added, name)) for name in Slices.column_names()}
    call_step = step_at(calls.thread, calls.start)
    return replace(
        attribution,
        timeline=replace(timeline, slices=Slices(**columns)),
        steps=steps,
        slice_path=np.append(attribution.slice_path, np.full(count, NONE)),
        slice_step=np.append(step_at(slices.thread, slices.start), np.full(count, NONE)),
        call_step=call_step,
        work_step=gather(call_step, timeline.work.launch, NONE),
    )
