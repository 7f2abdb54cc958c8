"""rangesvc.trace.diff."""

from rangesvc.trace.diff._compare import MIN_SHARE, Change, Diff, KernelChange, Side, compare, paired
from rangesvc.trace.diff._costs import Measure
from rangesvc.trace.diff._pairs import Path

__all__ = ["MIN_SHARE", "Change", "Diff", "KernelChange", "Measure", "Path", "Side", "compare", "paired"]
