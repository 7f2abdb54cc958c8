"""The time that autograd later spent on the operators of each range."""

from __future__ import annotations

from rangesvc.trace.summary.metrics._metric import Columns, Facts, Metric, Place

METRICS = (
    Metric("backward_cpu_ns", "bwd", "cpu", shows=Place.CPU_TABLE | Place.CSV, hides_zero=True),
    Metric("backward_gpu_ns", "bwd", "gpu", shows=Place.TABLE | Place.CSV, hides_zero=True),
)


def measure(facts: Facts) -> Columns:
    backward, work = facts.attribution.backward, facts.attribution.timeline.work
    return {
        "backward_cpu_ns": facts.rollup.total(backward.path, backward.cpu_ns).tolist(),
        "backward_gpu_ns": facts.rollup.total(backward.work_path, work.end - work.start).tolist(),
    }
