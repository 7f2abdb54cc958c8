"""Compares two summaries range by range, and says whether a change is more than noise.

`compare` gives a `Diff`, which is the format of `rangesvc diff --json`. It has a `Change` for each range,
and `paired` picks those that are in both runs.
"""

from rangesvc.trace.diff._compare import MIN_SHARE, Change, Diff, KernelChange, Side, compare, paired
from rangesvc.trace.diff._costs import Measure
from rangesvc.trace.diff._pairs import Path

__all__ = ["MIN_SHARE", "Change", "Diff", "KernelChange", "Measure", "Path", "Side", "compare", "paired"]
