"""The page of causal curves."""

from __future__ import annotations

from collections.abc import Sequence

from rangesvc.causal.profiles import Curve, sort_curves
from rangesvc.render.html._page import MOST_TABLE_ROWS, Section, asset, note, render_page, table


def render_causal(
    curves: Sequence[Curve], title: str, *, order: str, deviations: float, light: bool
) -> bytes:
    plotted = [curve for curve in sort_curves(curves, "name") if not curve.reason]
    data = {
        "curves": [curve.as_dict() for curve in plotted],
        "order": order,
        "light": light,
    }
    guide = note(
        "Each curve shows how much faster the program would be if one range or line were faster. "
        "A flat one is not worth the work. Its impact is its mean height: what the program gains, "
        "on average, over the speedups that are shown. Error bars show the trials' standard deviation, "
        f"times {deviations:g}; a hollow point has one trial, and so no error bar. "
        "A dotted curve is inconclusive: it cannot be told from no gain, and comes after the others."
    )
    sections = [Section("curves", "What a speedup would gain", guide + asset("causal.html"))]
    if missing := [(curve.name, curve.progress_point, curve.reason) for curve in curves if curve.reason]:
        tables = (
            table("", ("Range or line", "Progress point", "Reason"), missing[start : start + MOST_TABLE_ROWS])
            for start in range(0, len(missing), MOST_TABLE_ROWS)
        )
        sections.append(Section("missing", "Experiments with no curve", "".join(tables)))
    return render_page(f"Causal profile: {title}", sections, data, ["causal.js"])
