"""Says where a step's time goes, from the budget of a summary.

`explain_summary` makes an `Explanation`, which is the format of `rangesvc explain --json`.
`fold` cuts its budget down to the few places that matter, and `MEANINGS` has each kind in plain words.

`rangesvc.trace.explain` is the function, so reach this folder with `from rangesvc.trace.explain import ...`.
"""

from rangesvc.trace.explain._explanation import explain_summary
from rangesvc.trace.explain._places import Place, fold
from rangesvc.trace.explain._schema import Entry, Explanation, Finding, Gap
from rangesvc.trace.explain._words import MEANINGS

__all__ = ["MEANINGS", "Entry", "Explanation", "Finding", "Gap", "Place", "explain_summary", "fold"]
