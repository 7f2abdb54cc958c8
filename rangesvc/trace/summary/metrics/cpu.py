"""How often each range ran, and for how long on the CPU."""

from __future__ import annotations

from functools import partial

import numpy as np

from rangesvc.trace.model import NONE, Column, sum_by_group
from rangesvc.trace.summary.metrics._metric import Columns, Facts, Metric, Place


def _percentile(percent: int, ordered: Column) -> int:
    """Interpolates as NumPy does, but in integers."""
    index, hundredths = divmod((len(ordered) - 1) * percent, 100)
    low = int(ordered[index])
    return low + (int(ordered[index + 1]) - low) * hundredths // 100 if hundredths else low


_main = partial(Metric, device="cpu", shows=Place.TABLE | Place.CSV | Place.REPORT, keeps_column=True)
_quantile = partial(_main, shows=Place.CPU_TABLE | Place.PERCENTILES | Place.CSV, merge=None)

METRICS = (
    _main("count", "Count", unit="count", short_heading="count"),
    _main("cpu_ns", "CPU"),
    _main("cpu_self_ns", "CPU self", short_heading="self", self_of="cpu_ns"),
    _quantile("cpu_p50_ns", "p50", of_durations=partial(_percentile, 50)),
    _quantile("cpu_p99_ns", "p99", of_durations=partial(_percentile, 99)),
    _quantile("cpu_max_ns", "max", of_durations=partial(_percentile, 100), merge=max),
    Metric("unfinished", "Still open", "cpu", unit="count", shows=Place.NOWHERE),
)


def measure(facts: Facts) -> Columns:
    attribution = facts.attribution
    slices, paths = attribution.timeline.slices, len(attribution.paths)
    is_range = attribution.slice_path != NONE

    def by_path(values: Column) -> Column:
        return sum_by_group(attribution.slice_path[is_range], values[is_range], paths)

    replays = np.bincount(facts.replayed_paths, minlength=paths)
    return {
        "count": (by_path(1 - slices.continued) + replays).tolist(),
        "cpu_ns": by_path(slices.end - slices.start).tolist(),
        "cpu_self_ns": by_path(attribution.slice_self_ns).tolist(),
        "unfinished": by_path(slices.unfinished).tolist(),
    }
