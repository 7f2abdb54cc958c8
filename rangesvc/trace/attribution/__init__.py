"""rangesvc.trace.attribution."""

from rangesvc.trace.attribution._attribute import REASONS, Attribution, attribute
from rangesvc.trace.attribution._nesting import MAX_DEPTH, PROFILER_STEP

__all__ = ["MAX_DEPTH", "PROFILER_STEP", "REASONS", "Attribution", "attribute"]
