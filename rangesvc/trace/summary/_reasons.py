"""The reasons why GPU work has no range or no label, which are the keys of `Gpu`'s dictionaries.

A reason reads as English, but it is a stored name: saved summaries and users' scripts hold it, so it is
never reworded. A later release may add some, so a reason that is unknown here is kept and shown as it is.
"""

from __future__ import annotations

from rangesvc.trace.attribution import REASONS
from rangesvc.trace.attribution.replays import UNMATCHED

_REMEDIES = dict([*REASONS.values(), *UNMATCHED.values()])


def remedy_for(reason: str) -> str | None:
    """What the user can do about it, if this release knows."""
    return _REMEDIES.get(reason)
