"""The GPU work that each range launched."""

from __future__ import annotations

from functools import partial

import numpy as np

from rangesvc.trace.model import NONE, covered_until, sum_by_group
from rangesvc.trace.summary.metrics._metric import Columns, Facts, Metric, Place

_main = partial(Metric, device="gpu", shows=Place.TABLE | Place.CSV | Place.REPORT, keeps_column=True)

METRICS = (
    _main("gpu_ns", "GPU", total="ns"),
    _main("gpu_self_ns", "GPU self", short_heading="self", self_of="gpu_ns", hides_zero=True),
    _main("gpu_busy_ns", "busy", shows=Place.TABLE | Place.CSV, total="busy_ns", is_union=True),
    Metric("gpu_events", "GPU events", "gpu", unit="count", shows=Place.CSV, total="events"),
    Metric("gpu_busy_in_steps_ns", "Busy in steps", "gpu", shows=Place.NOWHERE, is_union=True),
    Metric("gpu_busy_in_periods_ns", "Busy in periods", "gpu", shows=Place.NOWHERE),
)


def measure(facts: Facts) -> Columns:
    attribution, rollup, placed = facts.attribution, facts.rollup, facts.placed
    work, path = attribution.timeline.work, attribution.work_path
    own_ns = sum_by_group(path, work.end - work.start, len(attribution.paths))
    in_steps = placed & (attribution.work_step != NONE)
    busy = busy_in_steps = rollup.union(path[placed], work.start[placed], work.end[placed])
    if not np.array_equal(placed, in_steps):
        busy_in_steps = rollup.union(path[in_steps], work.start[in_steps], work.end[in_steps])
    # On a clock that runs only during the periods, work outside them takes no time.
    start, end = (
        covered_until(facts.periods.start, facts.periods.end, times[placed])
        for times in (work.start, work.end)
    )
    busy_in_periods = busy
    if not np.array_equal(end - start, (work.end - work.start)[placed]):
        busy_in_periods = rollup.union(path[placed], start, end)
    return {
        "gpu_events": rollup.total(path, np.ones_like(path)).tolist(),
        "gpu_ns": rollup.fold(own_ns).tolist(),
        "gpu_self_ns": own_ns.tolist(),
        "gpu_busy_ns": busy.tolist(),
        "gpu_busy_in_steps_ns": busy_in_steps.tolist(),
        "gpu_busy_in_periods_ns": busy_in_periods.tolist(),
    }
