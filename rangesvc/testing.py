"""Collect ranges in memory, for your own tests."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rangesvc import _runtime
from rangesvc._runtime import Activity, Collector

__all__ = ["Event", "Recording", "record"]


@dataclass(eq=False)
class Event:
    """A range or a mark. Times are from `time.perf_counter_ns`."""

    name: str
    path: tuple[str, ...]
    domain: str | None
    color: int | None
    category: str | int | None
    payload: Any
    args: dict[str, Any]
    thread: int
    start_ns: int
    end_ns: int | None = None
    #: True for the later parts of a range that was split.
    continued: bool = False

    @property
    def duration_ns(self) -> int | None:
        return None if self.end_ns is None else self.end_ns - self.start_ns


@dataclass
class Recording:
    #: Finished ranges, in the order of their ends.
    ranges: list[Event] = field(default_factory=list)
    open: list[Event] = field(default_factory=list)
    marks: list[Event] = field(default_factory=list)
    counters: list[tuple[str, float]] = field(default_factory=list)


def _event(activity: Activity, above: tuple[str, ...] = (), continued: bool = False) -> Event:
    return Event(
        name=activity.name,
        path=(*above, activity.name),
        domain=activity.domain,
        color=activity.color,
        category=activity.category,
        payload=activity.payload,
        args=dict(activity.args or {}),
        thread=threading.get_ident(),
        start_ns=time.perf_counter_ns(),
        continued=continued,
    )


class _Memory(Collector):
    name = "testing"

    def __init__(self) -> None:
        self.recording = Recording()

    def start(self, activity: Activity, continued: bool = False, parent: Event | None = None, /) -> Event:
        event = _event(activity, parent.path if parent else (), continued)
        self.recording.open.append(event)
        return event

    def end(self, activity: Activity, event: Event, discarded: bool = False, /) -> None:
        event.end_ns = time.perf_counter_ns()
        self.recording.open.remove(event)
        if not discarded:
            self.recording.ranges.append(event)

    def mark(self, activity: Activity, /) -> None:
        event = _event(activity)
        event.end_ns = event.start_ns
        self.recording.marks.append(event)

    def counter(self, name: str, value: float, /) -> None:
        self.recording.counters.append((name, value))


@contextmanager
def record() -> Iterator[Recording]:
    """Collect what every thread begins inside the block. The configured backends and filters still apply."""
    memory = _Memory()
    _runtime.add_extra(memory)
    try:
        yield memory.recording
    finally:
        _runtime.remove_extra(memory)
