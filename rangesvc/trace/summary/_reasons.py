"""The reasons why GPU work has no range or no label, which are the keys of `Gpu`'s dictionaries.

A reason reads as English, but it is a stored name: saved summaries and users' scripts hold it, so it is
never reworded. A later release may add some, so a reason that is unknown here is kept and shown as it is.
"""

from __future__ import annotations

from collections.abc import Container

from rangesvc.trace.attribution import REASONS, Reason
from rangesvc.trace.attribution.replays import UNMATCHED

_REMEDIES = dict([*REASONS.values(), *UNMATCHED.values()])
_OUTSIDE_RANGES, _ = REASONS[Reason.OUTSIDE_RANGES]


def remedy_for(reason: str, given: Container[str] = ()) -> str | None:
    """What the user can do about it, if this release knows. `given` is `Summary.range_options`."""
    untried = [flag for flag in ("--modules", "--ops") if flag not in given]
    if reason == _OUTSIDE_RANGES and untried:
        return f"{_REMEDIES[reason]}, or try {' or '.join(untried)}"
    return _REMEDIES.get(reason)
