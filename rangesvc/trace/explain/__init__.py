"""Says where a step's time goes, from the budget of a summary.

`explain_summary` makes an `Explanation`, which is the format of `rangesvc explain --json`.
`fold` cuts its budget down to the few places that matter, and `MEANINGS` has each kind in plain words.

`rangesvc.trace.explain` is the function, so reach this folder with `from rangesvc.trace.explain import ...`.
"""

from typing import TYPE_CHECKING

from rangesvc._util import lazy_names
from rangesvc.trace.explain._schema import CAVEATS, Entry, Explanation, Finding, Gap, Named

if TYPE_CHECKING:
    from rangesvc.trace.explain._explanation import explain_summary
    from rangesvc.trace.explain._places import Place, fold
    from rangesvc.trace.explain._words import MEANINGS
else:  # a summary starts without these
    __getattr__ = lazy_names(
        __name__, _explanation="explain_summary", _places="Place fold", _words="MEANINGS"
    )

__all__ = [
    "CAVEATS",
    "MEANINGS",
    "Entry",
    "Explanation",
    "Finding",
    "Gap",
    "Named",
    "Place",
    "explain_summary",
    "fold",
]
