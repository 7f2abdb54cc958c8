"""Another library's start/end ranges, which its callers know by an integer."""

from __future__ import annotations

from itertools import count

from rangesvc import _core

_FIRST_OWN_ID = 2**52  # far from a tool's ids, and exact as a float


class NumberedRanges:
    """The caller gets the tool's own id wherever that tells ranges apart. With no tool, every id is 0."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[int, _core.Span | None]] = {}
        self._own_ids = count(_FIRST_OWN_ID)

    def start(self, scope: _core.Scope, tools_id: int = 0) -> int:
        entry = tools_id, _core.start_heard(scope)
        if tools_id and self._open.setdefault(tools_id, entry) is entry:
            return tools_id
        own_id = next(self._own_ids)
        self._open[own_id] = entry
        return own_id

    def end(self, range_id: int) -> int:
        """Returns the id that the tool knows."""
        tools_id, span = self._open.pop(range_id, (range_id, None))
        _core.end_heard(span)
        return tools_id
