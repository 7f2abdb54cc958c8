"""rangesvc.trace.export."""

from rangesvc.trace.export._in_place import annotate_trace
from rangesvc.trace.export._writer import Outcome, Writer

__all__ = ["Outcome", "Writer", "annotate_trace"]
