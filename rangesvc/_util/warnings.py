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


def from_signal_handler(error: BaseException) -> bool:
    """Whether one of the program's signal handlers raised `error` while our code was running."""
    import _signal  # type: ignore[import-not-found]

    codes = set()
    for number in _signal.valid_signals():
        handler = _signal.getsignal(number)
        handler = getattr(handler, "func", handler)  # a partial
        codes.add(getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None))
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code not in codes:
        entry = entry.tb_next
    return entry is not None
