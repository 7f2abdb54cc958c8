"""The range round a replay, which is all that tells identical graphs apart in a trace."""

from __future__ import annotations

import sys
from typing import Any

from rangesvc import _core, _runtime
from rangesvc._util import REPLAY_PREFIX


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
        self._record = _begin_in_torch_profiler(self._marker)
        _core.enter(self._marker)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _core.leave(self._marker)
        if self._record is not None:
            sys.modules["torch"]._C._autograd._record_function_with_args_exit(self._record)


def _begin_in_torch_profiler(marker: _core.Scope) -> Any:
    """Open a `user_annotation` if torch.profiler is recording, and return its handle."""
    profiler = sys.modules.get("torch.autograd.profiler")
    if not getattr(profiler, "_is_profiler_enabled", False) or not _runtime.takes_part():
        return None
    # `record_function` goes through the dispatcher, and `_RecordFunctionFast` makes an operator's event.
    return sys.modules["torch"]._C._autograd._record_function_with_args_enter(marker.message)
