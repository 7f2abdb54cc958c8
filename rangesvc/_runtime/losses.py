"""Counts what could not be recorded, by reason, for `status()`."""

from __future__ import annotations

import os
from _thread import RLock

from rangesvc._util import warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: For native code, which keeps its own count. Each is called before the totals are read, and passes what
#: it has lost since its last call to `count_lost`.
loss_reporters: list[Callable[[], None]] = []

_lost: dict[str, int] = {}
_lock = RLock()


def count_lost(reason: str, warning: str | None, count: int = 1) -> None:
    """Add to the count for `reason`, and warn the first time. `warning` is None if the user has been told."""
    with _lock:
        _lost[reason] = _lost.get(reason, 0) + count
    if warning is not None:
        warn_once(("lost", reason), warning)


def lost_counts() -> dict[str, int]:
    for report in tuple(loss_reporters):
        report()
    return _lost.copy()


def _after_fork() -> None:
    global _lock
    _lock = RLock()
    _lost.clear()


os.register_at_fork(after_in_child=_after_fork)
