"""What a trace already holds: the tracks, ids and slices that added events must fit in with."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import count

import msgspec
import numpy as np

from rangesvc.trace.export._perfetto import Entry, Track, crossing, dropped, seen_column
from rangesvc.trace.model import NONE, Column, Timeline, rows_by_value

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
    cat: _Scalar = None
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
        #: The positions of Python calls that are neither range nor module. Only untangling needs them.
        self.python_calls: set[int] = set()
        self._numbers: defaultdict[Track, int] = defaultdict(count().__next__)
        self._ids: set[int] = set()
        self._slices: defaultdict[int, list[Column]] = defaultdict(list)

    def add_events(self, first: int, events: Sequence[EventHead]) -> None:
        slices: list[EventHead] = []
        positions: list[int] = []
        for position, event in enumerate(events, first):
            if event.rangesvc_added:
                continue
            if event.id is not None and (isinstance(event.id, str) or event.id >= _FIRST_FLOW_ID):
                self._ids.update(_id_values(event.id))
            if event.ph == "X":
                slices.append(event)
                positions.append(position)
            elif event.ph not in _FLOW_PHASES:
                self.tracks.add(event.home)
                if event.ph == "M" and bytes(event.name) == b'"thread_sort_index"':
                    self._add_sort_index(event)
        self._add_slices(slices, np.array(positions, dtype=np.int64))

    def add_python_calls(self, first: int, events: Sequence[EventHead]) -> None:
        for position, event in enumerate(events, first):
            if event.cat == "python_function" and not bytes(event.name).startswith(b'"nn.Module: '):
                self.python_calls.add(position)

    def add_work(self, row: int, event: EventHead) -> None:
        self.work_stream[row] = self.streams.setdefault(event.home, len(self.streams))

    def free_flow_ids(self) -> Iterator[int]:
        return (number for number in count(_FIRST_FLOW_ID) if number not in self._ids)

    def slice_tracks(self) -> list[Track]:
        return list(self._numbers)

    def tangled(self, track: Track, yielding: Container[int] = ()) -> list[Entry]:
        """The slices that Perfetto drops from a track."""
        parts = self._slices.get(self._numbers.get(track, NONE))
        if not parts:
            return []
        columns = np.concatenate(parts, axis=1)
        order = np.lexsort((columns[1], columns[0]))
        order = order[crossing(columns[0, order], (columns[0] - columns[1])[order])]
        start, duration, position = (column[order].data for column in columns)
        return dropped(zip(start, duration, position, strict=True), yielding)

    def _add_slices(self, events: list[EventHead], positions: Column) -> None:
        numbers = self._numbers
        track = np.array(
            [numbers[(e.pid, e.tid) if e.rangesvc_tid is None else e.home] for e in events], dtype=np.int64
        )
        self.tracks.update(numbers)
        start, duration = seen_column([e.ts for e in events]), seen_column([e.dur for e in events])
        usable = (start != NONE) & (duration != NONE)
        columns = np.stack([start, -duration, positions])[:, usable]
        for number, rows in rows_by_value(track[usable]):
            self._slices[number].append(columns[:, rows])

    def _add_sort_index(self, event: EventHead) -> None:
        with suppress(ValueError, TypeError, KeyError, msgspec.DecodeError):
            self.sort_index[event.home] = int(msgspec.json.decode(event.args)["sort_index"])


def is_flow(event: EventHead) -> bool:
    return event.ph in _FLOW_PHASES


def _id_values(known: float | str) -> Iterator[int]:
    """Viewers differ on whether an id in quotes is decimal or hexadecimal."""
    for base in (10, 16):
        with suppress(ValueError):
            yield int(known, base) if isinstance(known, str) else int(known)
