"""The range round a replay, which is all that tells identical graphs apart in a trace."""

from __future__ import annotations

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

    __slots__ = ("_marker", "_record")

    def __init__(self, marker: _core.Scope) -> None:
        self._marker = marker

    def __enter__(self) -> None:
        profiler = _framework.profiler
        self._record = None
        if profiler is not None and profiler.is_recording() and _runtime.takes_part():
            self._record = profiler.end, profiler.begin(str(self._marker.message))
        _core.enter(self._marker)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _core.leave(self._marker)
        if self._record is not None:
            end, handle = self._record
            end(handle)
