"""The figures that a summary gives for each range, each declared once as a `Metric`.

To add one, write a file here with `METRICS` and `measure`, as `backward.py` does, and add its key as the
last field of `Range`, in `../_schema.py`. Every file here whose name has no underscore first is loaded.
Merging, the table, CSV, `diff`, the report and `to_pandas` then follow the declaration.
"""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules

from rangesvc.trace.summary.metrics._metric import Columns, Facts, Metric, Place
from rangesvc.trace.summary.metrics._rollup import FlatRollup, Rollup

__all__ = ["DECLARED", "Facts", "FlatRollup", "Metric", "Place", "Rollup", "measure"]

_FILES = [
    import_module(f"{__name__}.{file.name}")
    for file in iter_modules(__path__)
    if not file.name.startswith("_")
]

DECLARED: dict[str, Metric] = {metric.key: metric for file in _FILES for metric in file.METRICS}


def measure(facts: Facts) -> Columns:
    """Every metric of one trace, but for those that come from a range's durations."""
    return {key: column for file in _FILES for key, column in file.measure(facts).items()}
