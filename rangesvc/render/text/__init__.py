"""Results as text: for a terminal, a spreadsheet or a pull request.

- A summary: `print_tree`, `print_steps` and `print_csv`.
- A diff: the lines of its `table` or `markdown`, and its `regressions`.
- Advice: its `headline`, `stretch_rows` and `blocker_rows`, which the report shows too.
- Causal curves: `print_curves`.
"""

from rangesvc.render.text._advice import (
    BLOCKER_HEADINGS,
    STRETCH_HEADINGS,
    STRETCH_LEGEND,
    blocker_rows,
    headline,
    stretch_rows,
)
from rangesvc.render.text._causal import print_curves
from rangesvc.render.text._cells import short_kernel_name
from rangesvc.render.text._diff import markdown, regressions, table
from rangesvc.render.text._summary_csv import print_csv
from rangesvc.render.text._summary_table import print_steps, print_tree

__all__ = [
    "BLOCKER_HEADINGS",
    "STRETCH_HEADINGS",
    "STRETCH_LEGEND",
    "blocker_rows",
    "headline",
    "markdown",
    "print_csv",
    "print_curves",
    "print_steps",
    "print_tree",
    "regressions",
    "short_kernel_name",
    "stretch_rows",
    "table",
]
