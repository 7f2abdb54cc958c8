"""How Perfetto reads Chrome trace JSON, so that what we add shows as we mean it."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from rangesvc.trace.model import NONE, Column

#: A slice on a track: its start, its negated duration (so that parents sort first) and its position.
Entry = tuple[int, int, int]
Track = tuple[Any, Any]  # a pid and a tid, spelled as in the file


def seen_ns(microseconds: Any) -> int | None:
    """A `ts` or `dur` as Perfetto reads it: through a double, unless it is an integer."""
    if type(microseconds) is int:
        return microseconds * 1000
    try:
        return _through_double(float(microseconds))
    except (TypeError, ValueError, OverflowError):
        return None


def _through_double(microseconds: float) -> int:
    return int(microseconds) * 1000 if microseconds.is_integer() else round(microseconds * 1000)


def seen_column(values: list[Any]) -> Column:
    """`seen_ns` of each value, or NONE where there is no usable one."""
    try:
        times = np.array(values, dtype=np.float64)
    except (ValueError, OverflowError):
        times = np.array(
            [ns / 1000 if (ns := seen_ns(v)) is not None and ns < 2**62 else -1.0 for v in values]
        )
    usable = (times >= 0) & (times < 2**62 / 1000)
    times[~usable] = 0
    whole = times.astype(np.int64)
    return np.where(
        usable, np.where(whole == times, whole * 1000, np.rint(times * 1000).astype(np.int64)), NONE
    )


def crossing(start: Column, end: Column) -> Column:
    """The rows of sorted slices that partly overlap another. The others make no difference to `dropped`."""
    rows = np.flatnonzero(end > start)
    start, end, index = start[rows], end[rows], np.arange(len(rows))
    by_end = index[::-1][np.argsort(end[::-1], kind="stable")]  # children end before their parents
    ended_before = np.searchsorted(end[by_end], start, side="right")
    ended_by = np.empty_like(index)
    ended_by[by_end] = index
    # Sum the distance in rows to each slice that starts inside one, less that to each that ends inside it.
    # A child cancels out. A later slice that sticks out, or an earlier one that ends, adds to the sum.
    later = np.searchsorted(start, end) - 1 - index
    ended = np.append(0, np.cumsum(by_end))
    distance = ended[ended_by] - ended[ended_before] - index * (ended_by - ended_before)
    crosses: Column = rows[later * (later + 1) // 2 != distance]
    return crosses


def dropped(entries: Iterable[Entry], yielding: Container[int] = ()) -> list[Entry]:
    """Of one track's sorted slices, those that Perfetto drops.

    A slice whose position is in `yielding` is taken out rather than let it cause a drop.
    """
    lost: list[Entry] = []
    stack: list[tuple[int, Entry]] = []
    for entry in entries:
        start, end = entry[0], entry[0] - entry[1]
        while stack and stack[-1][0] <= start:
            stack.pop()
        while stack and end > stack[-1][0] and stack[-1][1][2] in yielding:
            lost.append(stack.pop()[1])
        if stack and end > stack[-1][0]:
            lost.append(entry)
        else:
            stack.append((end, entry))
    return sorted(lost)


@dataclass(frozen=True)
class Clock:
    """Writes a Timeline's times as the file writes its own."""

    #: The Timeline's time at the file's zero.
    origin: int = 0
    quoted: bool = False
    decimals: bool = True

    @classmethod
    def from_sample(cls, text: str, ns: int) -> Clock:
        """Take one event's `ts`, as JSON text, and its start in the Timeline."""
        origin = ns - round(Decimal(text.strip('"')).scaleb(3))
        # A difference of one is the rounding of digits below a nanosecond.
        return cls(origin if abs(origin) > 1 else 0, text.startswith('"'), "." in text)

    def duration(self, ns: int) -> int | Decimal:
        return Decimal(ns).scaleb(-3) if self.decimals or ns % 1000 else ns // 1000

    def time(self, ns: int) -> int | Decimal | str:
        number = self.duration(ns - self.origin)
        return str(number) if self.quoted else number

    def is_exact(self, ns: int) -> bool:
        """Whether a double holds times this large to the nanosecond."""
        return abs(ns - self.origin) < 2**50

    def seen(self, ns: int) -> int:
        """Where Perfetto puts this time. With a fraction, an epoch time moves by up to a quarter of a us."""
        return _through_double((ns - self.origin) / 1000)
