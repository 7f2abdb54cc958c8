"""Gathers batches of Chrome trace events into a timeline's columns."""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rangesvc.trace.model import NONE, Calls, Column, Slices, Stream, Thread, Timeline, Work
from rangesvc.trace.readers._events import ANY_ARGS, Event, Id
from rangesvc.trace.readers._times import NO_TIME, nanoseconds

Track = tuple[int | str, int | str]

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_OPTIONAL_COLUMNS = ("end_thread", "parent", "step", "args", "sequence", "forward_thread")
_TRACK = attrgetter("pid", "tid")


def column(values: Iterable[int]) -> Column:
    return np.fromiter(values, np.int64)


def track_of(pid: Id, tid: Id) -> Track:
    """Producers write one id as 7 here and as "7" there."""
    return _plain_id(pid), _plain_id(tid)


def _plain_id(value: Id) -> int | str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return int(text) if _INTEGER.fullmatch(text) else text


class Memo(dict[Any, int]):
    """Remembers a function's results, and looks up a whole column of them at the speed of a dict."""

    def __init__(self, function: Callable[[Any], int]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> int:
        value = self[key] = self._function(key)
        return value

    def column(self, keys: Iterable[Any]) -> Column:
        return column(map(self.__getitem__, keys))


class Numbering(Memo):
    """Numbers keys in the order that they come. Spellings with one `canonical` form share a number."""

    def __init__(self, canonical: Callable[[Any], Any] = lambda key: key) -> None:
        # A function that referred to `self` would make a cycle, and keep each file's names in memory.
        numbers: dict[Any, int] = {}
        self.numbers = numbers
        super().__init__(lambda key: numbers.setdefault(canonical(key), len(numbers)))


class Columns:
    """A table that grows in place. A column takes no memory until it has a value besides its default."""

    def __init__(self, **defaults: int) -> None:
        self._defaults = defaults
        self._columns: dict[str, array[int]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, rows: NDArray[Any] | slice = slice(None), /, **columns: ArrayLike) -> None:
        """Appends the `rows` of the columns. Any but the first may be one value for all."""
        count = 0
        for name, given in columns.items():
            values = np.asarray(given, np.int64)
            values = values[rows] if values.ndim else np.full(count, values)
            count = len(values)
            if name not in self._defaults or (values != self._defaults[name]).any():
                self._padded(name).frombytes(values.tobytes())
        self._length += count

    def __getitem__(self, name: str) -> Column:
        """A view, which must be dropped before the next `add`."""
        return np.frombuffer(self._padded(name), np.int64)

    def filled(self) -> dict[str, Column]:
        return {name: self[name] for name in self._columns}

    def _padded(self, name: str) -> array[int]:
        values = self._columns.setdefault(name, array("q"))
        if len(values) < self._length:
            values.extend(array("q", [self._defaults.get(name, NONE)]) * (self._length - len(values)))
        return values


class Builder:
    def __init__(self) -> None:
        self.names = Numbering(lambda name: "" if name is None else str(name))
        self.threads = Numbering(lambda track: track_of(*track))
        self.streams = Numbering(lambda track: track_of(*track))
        self.slices = Columns(kind=0, continued=0, unfinished=0, **dict.fromkeys(_OPTIONAL_COLUMNS, NONE))
        self.args: list[dict[str, Any]] = []
        self.skipped: Counter[str] = Counter()
        self._args_numbers: dict[bytes, int] = {}
        self._track_names: dict[Track, str] = {}

    def skip(self, phrase: str, count: int | np.integer[Any] = 1) -> None:
        if count:
            self.skipped[phrase] += int(count)

    def name_column(self, events: Sequence[Event]) -> Column:
        return self.names.column([event.name for event in events])

    def thread_column(self, events: Sequence[Event]) -> Column:
        return self.threads.column(map(_TRACK, events))

    def stream_column(self, events: Sequence[Event]) -> Column:
        return self.streams.column(map(_TRACK, events))

    def args_column(self, events: Sequence[Event], own: Callable[[dict[str, Any]], dict[str, Any]]) -> Column:
        """Interns what `own` keeps of each event's args."""
        numbers = Memo(lambda text: self._args_number(own(ANY_ARGS.one(text))))
        return numbers.column([bytes(event.args) for event in events])

    def _args_number(self, args: dict[str, Any]) -> int:
        if not args:
            return NONE
        number = self._args_numbers.setdefault(msgspec.json.encode(args), len(self.args))
        if number == len(self.args):
            self.args.append(args)
        return number

    def intervals(self, events: Sequence[Event]) -> tuple[Column, Column, NDArray[np.bool_]]:
        """The starts and ends of complete events, and which are usable. The others are counted."""
        start = nanoseconds([event.ts for event in events])
        duration = nanoseconds([event.dur for event in events])
        timed = (start != NO_TIME) & (duration != NO_TIME)
        self.skip("events with no usable time or duration", np.count_nonzero(~timed))
        self.skip("events with a negative duration", np.count_nonzero(timed & (duration < 0)))
        return start, start + duration, timed & (duration >= 0)

    def add_metadata(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.name == "thread_name" and (name := ANY_ARGS.one(event.args).get("name")):
                self._track_names[track_of(event.pid, event.tid)] = str(name).strip()

    def timeline(self, path: str, producer: str) -> Timeline:
        """With the slices so far, and no calls or work."""
        named = self._track_names.get
        return Timeline(
            path=path,
            producer=producer,
            names=list(self.names.numbers),
            threads=[Thread(pid, tid, named((pid, tid))) for pid, tid in self.threads.numbers],
            streams=[Stream(pid, tid, named((pid, tid)), device=pid) for pid, tid in self.streams.numbers],
            slices=Slices(**self.slices.filled()),
            calls=Calls(),
            work=Work(),
            args=self.args,
            skipped=self.skipped,
            is_json=True,
        )
