"""The range round a replay, which is all that tells identical graphs apart in a trace."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller

from rangesvc import _core, _runtime
from rangesvc._util import REPLAY_PREFIX
from rangesvc.graphs import _framework


def marker_for(graph_id: str) -> _core.Scope:
    """Make this once for each graph. No filter or step window drops it."""
    return _core.annotate(f"{REPLAY_PREFIX}{graph_id}")._always()


# No graph has this id. Without a marker, a replay could take the labels of a graph that looks the same.
UNLABELLED = marker_for("unlabelled")


class Replay:
    """The context manager for one replay."""

    __slots__ = ("_leave", "_marker", "_record")

    def __init__(self, marker: _core.Scope) -> None:
        self._marker = marker
        self._leave = partial(_core.leave, marker)
        self._record: tuple[Callable[[object], object], object] | None = None

    def __enter__(self) -> None:
        profiler = _framework.profiler
        try:
            if profiler is not None and profiler.is_recording() and _runtime.takes_part():
                self._record = profiler.end, profiler.begin(str(self._marker.message))
            _core.enter(self._marker)
        except BaseException:
            self.__exit__()
            raise

    def _end_record(self) -> None:
        if self._record is not None:
            end, handle = self._record
            end(handle)
            self._record = None

    __exit__ = _core.in_turn(methodcaller("_leave"), _end_record)
