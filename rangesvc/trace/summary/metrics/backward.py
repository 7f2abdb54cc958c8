"""The time that autograd later spent on the operators of each range."""

from __future__ import annotations

from functools import partial

from rangesvc.trace.summary.metrics._metric import Columns, Facts, Metric, Place

_backward = partial(Metric, short_heading="bwd", hides_zero=True)

METRICS = (
    _backward("backward_cpu_ns", "CPU backward", "cpu", shows=Place.CPU_TABLE | Place.CSV | Place.REPORT),
    _backward("backward_gpu_ns", "GPU backward", "gpu", shows=Place.TABLE | Place.CSV | Place.REPORT),
)


def measure(facts: Facts) -> Columns:
    backward, work = facts.attribution.backward, facts.attribution.timeline.work
    return {
        "backward_cpu_ns": facts.rollup.total(backward.path, backward.cpu_ns).tolist(),
        "backward_gpu_ns": facts.rollup.total(backward.work_path, work.end - work.start).tolist(),
    }
