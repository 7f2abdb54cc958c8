"""Which keys go on which GPU event."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from typing import Any

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.attribution.replays import MATCHES
from rangesvc.trace.model import ROOT

RANGE = "range"
MATCH = "range_match"
#: Lists the keys that we added, unless they are just `RANGE` and `MATCH`.
ADDED_KEYS = "rangesvc_keys"

# On a GPU event, these would change what a reader makes of it.
_NOT_COPIED = frozenset({RANGE, MATCH, ADDED_KEYS, "correlation", "fullname", "graph id", "graph node id"})

#: Equal for events that get the same keys: a path, a context, a label and an index into `MATCHES`.
LabelKey = tuple[int, int, int, int]


class EventLabels:
    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        self._wanted = lru_cache(maxsize=1024)(self._build)

    def keys(self, rows: Any) -> list[LabelKey]:
        """One for each of these rows of `Timeline.work`."""
        found = self._attribution
        columns = (found.work_path, found.work_context, found.work_label, found.work_match)
        return list(zip(*(column[rows].tolist() for column in columns), strict=True))

    def additions(self, key: LabelKey, own: Container[str]) -> dict[str, Any]:
        """What to add to an event whose own args are `own`."""
        added = {name: value for name, value in self._wanted(key).items() if name not in own}
        if added and list(added) != [RANGE, MATCH] and ADDED_KEYS not in own:
            added[ADDED_KEYS] = list(added)
        return added

    def _build(self, key: LabelKey) -> dict[str, Any]:
        path, context, label, match = key
        args = self._attribution.args(context, label)
        copied = {name: value for name, value in args.items() if name not in _NOT_COPIED}
        if path == ROOT:  # a node can have args and no range
            return {MATCH: MATCHES[match], **copied} if copied else {}
        return {RANGE: "/".join(self._attribution.paths.names(path)), MATCH: MATCHES[match], **copied}


def earlier_keys(args: dict[str, Any]) -> list[str]:
    """The keys that an earlier run put in these args."""
    noted = args.get(ADDED_KEYS)
    if isinstance(noted, list) and all(isinstance(name, str) for name in noted):
        return [*noted, ADDED_KEYS]
    return [RANGE, MATCH] if RANGE in args and args.get(MATCH) in MATCHES else []
