"""Compares two summaries, and says whether a change is more than noise.

`compare` gives a `Diff`, which is the format of `rangesvc diff --json`. It has a `PeriodChange` for the whole
step, with the `Growth` of the budget behind it, and a `Change` for each range. `paired` picks the ranges that
are in both runs.
"""

from rangesvc.trace.diff._compare import MIN_SHARE, compare, paired
from rangesvc.trace.diff._costs import Measure
from rangesvc.trace.diff._pairs import Path
from rangesvc.trace.diff._schema import Change, Diff, Figure, Growth, KernelChange, PeriodChange, Side

__all__ = [
    "MIN_SHARE",
    "Change",
    "Diff",
    "Figure",
    "Growth",
    "KernelChange",
    "Measure",
    "Path",
    "PeriodChange",
    "Side",
    "compare",
    "paired",
]
