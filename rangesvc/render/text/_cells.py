"""The text of one cell of a table. A dash stands for no value."""

from __future__ import annotations

import re

from rangesvc.render import format_duration
from rangesvc.trace.summary import Metric

_LONGEST_KERNEL = 80
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|\b(?:at|native|c10|std|detail)::")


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


def short_kernel_name(name: str) -> str:
    """Drop a C++ name's return type, parameters and common namespaces, and its innermost templates."""
    if not name.startswith("void ") and "::" not in name and "*" not in name:
        return name  # such as "Memcpy HtoD (Pinned -> Device)"
    depth, pieces = 0, list[tuple[int, str]]()
    for piece in re.findall(r"[<>(]|[^<>(]+", _NOISE.sub("", name)):
        if piece == "(" and depth == 0 and pieces:
            break
        if piece == ">":
            depth -= 1
        pieces.append((depth, piece))
        if piece == "<":
            depth += 1
    for deepest in (3, 2, 1, 0):
        short = "".join(piece for depth, piece in pieces if depth <= deepest)
        if len(short) <= _LONGEST_KERNEL:
            break
    return short
