"""Puts the ranges on a trace's GPU events, for a trace viewer, and changes nothing that was there.

A `Writer` writes an annotated copy of a file as Chrome trace JSON. `annotate_trace` annotates a loaded trace.
"""

from rangesvc.trace.export._in_place import annotate_trace
from rangesvc.trace.export._writer import Outcome, Writer

__all__ = ["Outcome", "Writer", "annotate_trace"]
