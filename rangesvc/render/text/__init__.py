"""rangesvc.render.text."""

from rangesvc.render.text._advice import (
    BLOCKER_HEADINGS,
    STRETCH_HEADINGS,
    STRETCH_LEGEND,
    blocker_rows,
    headline,
    stretch_rows,
)
from rangesvc.render.text._causal import print_curves
from rangesvc.render.text._diff import markdown, regressions, table
from rangesvc.render.text._summary_csv import print_csv
from rangesvc.render.text._summary_table import print_steps, print_tree, short_kernel_name, step_share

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
    "step_share",
    "stretch_rows",
    "table",
]
