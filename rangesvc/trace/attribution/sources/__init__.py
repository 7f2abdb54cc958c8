"""rangesvc.trace.attribution.sources."""

from rangesvc.trace.attribution.sources._captures import calls_named, find_captures, processes, split_context
from rangesvc.trace.attribution.sources._load import LabelSource, load_labels, read_whole

__all__ = [
    "LabelSource",
    "calls_named",
    "find_captures",
    "load_labels",
    "processes",
    "read_whole",
    "split_context",
]
