"""The text of one cell of a table. A dash stands for no value."""

from __future__ import annotations

from rangesvc.render import format_duration
from rangesvc.trace.summary import Metric


def time_cell(ns: int | None, *, brief: bool = False) -> str:
    return "-" if ns is None else format_duration(ns, brief=brief)


def metric_cell(metric: Metric, value: int | None, *, brief: bool = False) -> str:
    if metric.unit == "ns":
        return time_cell(value, brief=brief)
    return "-" if value is None else f"{value:,}"


def percent_cell(share: float | None) -> str:
    if share is None:
        return "-"
    return "<.1%" if 0 < share < 0.05 else f"{share:.{0 if share >= 9.95 else 1}f}%"
