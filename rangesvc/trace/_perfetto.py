"""How Perfetto reads Chrome trace JSON, so that what we add shows as we mean it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Track = tuple[Any, Any]  # a pid and a tid, spelled as in the file


def seen_ns(microseconds: Any) -> int | None:
    """A `ts` or `dur` as Perfetto reads it: through a double, unless it is an integer."""
    if type(microseconds) is int:
        return microseconds * 1000
    try:
        return round(float(microseconds) * 1000)
    except (TypeError, ValueError, OverflowError):
        return None


def dropped(slices: Iterable[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Of one track's slices, each a start, a negated duration and an id, those that Perfetto drops."""
    lost, ends = [], list[int]()
    for entry in sorted(slices):
        start, end = entry[0], entry[0] - entry[1]
        while ends and ends[-1] <= start:
            ends.pop()
        if ends and end > ends[-1]:
            lost.append(entry)
        else:
            ends.append(end)
    return lost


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
        ns -= self.origin
        whole = not (self.decimals or self.quoted or ns % 1000)
        return ns if whole else round(ns / 1000 * 1000)
