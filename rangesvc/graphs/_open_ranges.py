"""Which ranges a thread has open, and the path that they give a node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rangesvc import _core
from rangesvc._runtime import activity_of, is_ignored, running_task_spans
from rangesvc._util import REPLAY_PREFIX

_endings = itertools.count()


@dataclass(eq=False, slots=True)
class Range:
    scope: _core.Scope
    name: str
    args: dict[str, Any] | None
    handle: _core.Span | None  # set for a start/end range
    owns_nodes: bool
    ended: float = math.inf  # its place in the order of endings

    @classmethod
    def of(cls, scope: _core.Scope, handle: _core.Span | None = None) -> Range:
        activity = activity_of(scope)
        is_marker = activity.name.startswith(REPLAY_PREFIX)
        return cls(
            scope, activity.name, activity.args, handle, owns_nodes=not (is_marker or is_ignored(scope))
        )


Stack = tuple[Range, ...]  # in the order of their beginnings


def shared(first: Stack, second: Stack) -> Stack:
    return first if first is second else tuple(entry for entry in first if entry in second)


class ThreadRanges:
    """One thread's open ranges. Only that thread may call `refresh` and `change`."""

    def __init__(self) -> None:
        self.stack: Stack = ()
        self._task = 0
        self._paused: dict[int, Stack] = {}

    @property
    def is_in_nested_range(self) -> bool:
        return any(entry.handle is None for entry in self.stack)

    def refresh(self) -> None:
        """Catch up with what no boundary announces: the ranges at the start, and a switch of task."""
        scopes = _core.open_scopes()
        task = id(running_task_spans())
        nested = [entry for entry in self.stack if entry.handle is None]
        if task != self._task:
            self._paused[self._task], self._task = tuple(nested), task
            nested = list(self._paused.pop(task, nested))
        elif scopes == [entry.scope for entry in nested]:
            return
        current = []
        for scope in scopes:
            index = next((i for i, entry in enumerate(nested) if entry.scope is scope), None)
            current.append(Range.of(scope) if index is None else nested.pop(index))
        kept = [entry for entry in self.stack if entry.handle is not None or entry in current]
        self.stack = (*kept, *(entry for entry in current if entry not in kept))

    def change(self, scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
        if beginning:
            self.stack += (Range.of(scope, handle),)
            return
        for entry in reversed(self.stack):
            if entry.scope is scope and entry.handle is handle:
                self._remove(entry)
                return

    def disown(self, handle: _core.Span) -> None:
        """Another thread ends this start/end range, so it never owned a node."""
        for entry in self.stack:
            if entry.handle is handle:
                entry.owns_nodes = False
                self._remove(entry)

    def _remove(self, ended: Range) -> None:
        ended.ended = next(_endings)
        self.stack = tuple(entry for entry in self.stack if entry is not ended)


def owners(stack: Iterable[Range]) -> list[Range]:
    """The ranges that own a node, outermost first, by the rules for an eager launch in a trace."""
    ranges = [entry for entry in stack if entry.owns_nodes]
    nested = [entry for entry in ranges if entry.handle is None]
    if len(ranges) != len(nested) + 1:  # several start/end ranges may overlap by chance, so none counts
        return nested
    position, span = next(pair for pair in enumerate(ranges) if pair[1].handle is not None)
    while position < len(nested) and nested[position].ended > span.ended:
        position += 1  # it goes outside the first range that it contains
    nested.insert(position, span)
    return nested
