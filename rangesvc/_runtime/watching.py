"""Shares the core's one watcher, which is called just before any range begins or ends."""

from __future__ import annotations

import os

from rangesvc import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    #: Takes the scope, a start/end range's handle, and whether it begins.
    Watcher = Callable[[_core.Scope, _core.Span | None, bool], None]

_watchers: dict[Watcher, None] = {}


def watch(watcher: Watcher, wanted: bool) -> None:
    if wanted:
        _watchers[watcher] = None
    else:
        _watchers.pop(watcher, None)
    watchers = list(_watchers)
    _core.watch(_tell_all if len(watchers) > 1 else watchers[0] if watchers else None)


def _tell_all(scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
    for watcher in list(_watchers):
        watcher(scope, handle, beginning)


os.register_at_fork(after_in_child=_watchers.clear)
