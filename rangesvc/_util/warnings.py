"""Warnings that cannot break the user's loop."""

from __future__ import annotations

import sys
from _thread import RLock
from _warnings import warn  # what `warnings` offers, without the time that it takes to import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

_given: set[object] = set()
_surrounding: Callable[[], AbstractContextManager[object]] = RLock  # a new lock, as a block that does nothing


def warn_inside(block: Callable[[], AbstractContextManager[object]]) -> None:
    """Give each warning inside `with block():`."""
    global _surrounding
    _surrounding = block


def warn_once(key: object, message: str) -> None:
    """Warn the first time that `key` is seen."""
    if key in _given:
        return
    _given.add(key)
    text = f"rangesvc: {message}"
    try:
        with _surrounding():
            warn(text, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # `-W error` must not turn a profiler's trouble into the program's
        print(text, file=sys.stderr)
