"""rangesvc.trace.model."""

from rangesvc.trace.model._file_names import rank_in_name
from rangesvc.trace.model._intervals import covers, gather, rows_by_value, sum_by_group, union_by_group
from rangesvc.trace.model._paths import ROOT, PathTree
from rangesvc.trace.model._timeline import (
    NONE,
    Calls,
    Column,
    Label,
    Shape,
    SliceKind,
    Slices,
    Stream,
    Table,
    Thread,
    Timeline,
    TraceError,
    Work,
    WorkKind,
)

__all__ = [
    "NONE",
    "ROOT",
    "Calls",
    "Column",
    "Label",
    "PathTree",
    "Shape",
    "SliceKind",
    "Slices",
    "Stream",
    "Table",
    "Thread",
    "Timeline",
    "TraceError",
    "Work",
    "WorkKind",
    "covers",
    "gather",
    "rank_in_name",
    "rows_by_value",
    "sum_by_group",
    "union_by_group",
]
