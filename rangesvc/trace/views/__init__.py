"""Other ways to look at the same ranges: under other names, in a flat table, or one instance at a time.

- A `View` says what each range is called. `attribute_in` gives a trace's paths those names before anything
  is added up, so every figure of a merged row is exact. `flatten` then makes one row for each name.
- A saved summary has no events. `view_saved` merges its rows, and empties the figures that do not add up.
- `shortened` folds a long tree for the screen.
- `slowest_in` and `slowest_of` find single instances.
- `overview_of` and `join_overviews` list the top kernels and operators, where the ranges say nothing.
"""

from rangesvc.trace.views._instances import Slowest, slowest_in, slowest_of
from rangesvc.trace.views._overview import join_overviews, overview_of
from rangesvc.trace.views._renaming import attribute_in, finds_modules, names_before_view
from rangesvc.trace.views._rows import flatten, view_saved
from rangesvc.trace.views._shortening import shortened
from rangesvc.trace.views._view import GROUPINGS, Grouping, Rules, View, parse_rules

__all__ = [
    "GROUPINGS",
    "Grouping",
    "Rules",
    "Slowest",
    "View",
    "attribute_in",
    "finds_modules",
    "flatten",
    "join_overviews",
    "names_before_view",
    "overview_of",
    "parse_rules",
    "shortened",
    "slowest_in",
    "slowest_of",
    "view_saved",
]
