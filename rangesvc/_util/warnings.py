"""Warnings that cannot break the user's loop."""

from __future__ import annotations

import sys
from _warnings import warn  # what `warnings` offers, without the time that it takes to import

_given: set[object] = set()


def warn_once(key: object, message: str) -> None:
    """Warn the first time that `key` is seen."""
    if key in _given:
        return
    _given.add(key)
    text = f"rangesvc: {message}"
    try:
        warn(text, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # `-W error` must not turn a profiler's trouble into the program's
        print(text, file=sys.stderr)
