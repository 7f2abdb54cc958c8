"""Causal curves as text, with a bar for each point."""

from __future__ import annotations

from collections.abc import Sequence

from rangesvc.causal.profiles import Curve, Point
from rangesvc.render import printable

_BAR_COLUMNS = 36
# One wild point would flatten every other curve, so bars stop here. The numbers do not.
_WIDEST_PERCENT = 100


def print_curves(curves: Sequence[Curve]) -> None:
    plotted = [curve for curve in curves if not curve.reason]
    points = [point for curve in plotted for point in curve.points]
    low = max(-_WIDEST_PERCENT, min([0, *(point.program_speedup - point.error for point in points)]))
    high = min(_WIDEST_PERCENT, max([1, *(point.program_speedup + point.error for point in points)]))
    blocks = [_curve(curve, low, high) for curve in plotted]
    if missing := [f"  {_title(curve)}: {curve.reason}" for curve in curves if curve.reason]:
        blocks.append("\n".join(["No curve:", *missing]))
    if blocks:
        print("\n\n".join(blocks))


def _title(curve: Curve) -> str:
    if curve.progress_point:
        return printable(f"{curve.name} ({curve.kind} of {curve.progress_point})")
    return printable(curve.name)


def _curve(curve: Curve, low: float, high: float) -> str:
    lines = [
        f"{_title(curve)}: impact {curve.impact:.2f}%{_doubt(curve)}",
        "  speedup     program       +/-  trials",
    ]
    for point in curve.points:
        error = f"{point.error:.4f}" if point.trials > 1 else "?"
        numbers = f"{point.speedup:>8g}% {point.program_speedup:>10.4f}% {error:>9} {point.trials:>7}"
        lines.append(f"{numbers}  {_bar(point, low, high)}")
    if curve.no_progress_at:
        lines.append("  no progress at " + ", ".join(f"{speedup:g}%" for speedup in curve.no_progress_at))
    return "\n".join(lines)


def _doubt(curve: Curve) -> str:
    if not curve.inconclusive:
        return ""
    return ", inconclusive: " + ("no trial was repeated" if curve.noise is None else "its errors cover zero")


def _bar(point: Point, low: float, high: float) -> str:
    def column(value: float) -> int:
        return round((min(max(value, low), high) - low) / (high - low) * (_BAR_COLUMNS - 1))

    value = point.program_speedup
    cells = [" "] * _BAR_COLUMNS
    for index in range(column(value - point.error), column(value + point.error) + 1):
        cells[index] = "-"
    cells[column(0)] = "|"
    cells[column(value)] = "<" if value < low else "o"
    return "".join(cells).rstrip()
