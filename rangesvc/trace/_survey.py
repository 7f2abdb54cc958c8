"""What a trace already holds: the tracks, ids and slices that added events must fit in with."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

from rangesvc.trace._perfetto import Track, dropped, seen_ns
from rangesvc.trace._timeline import Timeline

#: A top-level key, true on every event that we add. A user's own events can have our category.
ADDED = "rangesvc_added"
#: A top-level key on an event that was moved to an overflow lane: the `tid` that it came with.
HOME = "rangesvc_tid"

# Far above correlation ids, so that few ids need remembering, and exact in a double.
_FIRST_FLOW_ID = 10**12
_FLOW_PHASES = ("s", "t", "f")

_Scalar = int | float | str | None


class EventHead(msgspec.Struct, gc=False):
    ph: _Scalar = None
    pid: _Scalar = None
    tid: _Scalar = None
    ts: _Scalar = None
    dur: _Scalar = None
    id: _Scalar = None
    name: msgspec.Raw = msgspec.Raw()
    args: msgspec.Raw = msgspec.Raw()
    rangesvc_added: bool = False
    rangesvc_tid: _Scalar = None

    @property
    def home(self) -> Track:
        return self.pid, self.tid if self.rangesvc_tid is None else self.rangesvc_tid


class Survey:
    """Sees a trace as it was before any earlier run: without our events, and with moved ones at home."""

    def __init__(self, timeline: Timeline) -> None:
        self.tracks: set[Track] = set()
        self.sort_index: dict[Track, int] = {}
        #: The tracks that hold GPU work, numbered in the file's order, and each piece of work's number.
        self.streams: dict[Track, int] = {}
        self.work_stream = array("q", [-1]) * len(timeline.work)
        self._gpu_pids = {spelling for stream in timeline.streams for spelling in _spellings(stream.pid)}
        self._ids: set[int] = set()
        self._slices: defaultdict[Track, array[int]] = defaultdict(lambda: array("q"))

    def add_events(self, first: int, events: Sequence[EventHead]) -> None:
        self.tracks |= {(e.pid, e.tid) for e in events if not e.rangesvc_added and e.rangesvc_tid is None}
        ids = {event.id for event in events if event.id is not None and not event.rangesvc_added}
        for known in [known for known in ids if isinstance(known, str) or known >= _FIRST_FLOW_ID]:
            self._ids.update(_id_values(known))
        gpu_pids = self._gpu_pids
        for position, event in enumerate(events, first):
            if event.pid in gpu_pids and not event.rangesvc_added:
                if event.ph == "X":
                    self._add_slice(position, event)
                elif event.ph == "M" and bytes(event.name) == b'"thread_sort_index"':
                    self._add_sort_index(event)

    def add_work(self, row: int, event: EventHead) -> None:
        self.work_stream[row] = self.streams.setdefault(event.home, len(self.streams))

    def free_flow_ids(self) -> Iterator[int]:
        return (number for number in count(_FIRST_FLOW_ID) if number not in self._ids)

    def tangled(self, track: Track) -> list[tuple[int, int, int]]:
        """The slices that Perfetto drops from a track: a start, a negated duration and a position."""
        values = self._slices[track]
        return dropped(zip(values[::3], values[1::3], values[2::3], strict=True))

    def _add_slice(self, position: int, event: EventHead) -> None:
        start, duration = seen_ns(event.ts), seen_ns(event.dur)
        if start is not None and duration is not None and 0 <= start < 2**63 and 0 <= duration < 2**63:
            self._slices[event.home].extend((start, -duration, position))

    def _add_sort_index(self, event: EventHead) -> None:
        with suppress(ValueError, TypeError, KeyError, msgspec.DecodeError):
            self.sort_index[event.home] = int(msgspec.json.decode(event.args)["sort_index"])


def is_flow(event: EventHead) -> bool:
    return event.ph in _FLOW_PHASES


def _spellings(pid: int | str) -> list[Any]:
    return [pid, str(pid), *([int(pid)] if isinstance(pid, str) and pid.isdecimal() else [])]


def _id_values(known: float | str) -> Iterator[int]:
    """Viewers differ on whether an id in quotes is decimal or hexadecimal."""
    for base in (10, 16):
        with suppress(ValueError):
            yield int(known, base) if isinstance(known, str) else int(known)
