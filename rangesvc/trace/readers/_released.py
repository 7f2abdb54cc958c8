"""Completes a timeline that an earlier release pickled."""

from __future__ import annotations

from rangesvc.trace.model import Table, Timeline
from rangesvc.trace.readers._call_kinds import call_kind, classify_copies
from rangesvc.trace.readers._columns import column


def brought_up_to_date(pickled: Timeline) -> Timeline:
    """The fields and columns that were added since take their defaults."""
    fields = vars(pickled).copy()
    for key, table in fields.items():
        if isinstance(table, Table):
            columns = {name: getattr(table, name) for name in table.column_names() if hasattr(table, name)}
            fields[key] = type(table)(**columns)
    timeline = Timeline(**fields)
    if not hasattr(pickled.calls, "kind"):
        timeline.calls.kind = column(map(call_kind, timeline.names))[timeline.calls.name]
        classify_copies(timeline)
    return timeline
