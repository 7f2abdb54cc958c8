"""What every causal profile is read into."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

#: Profilers count in 64 bits, so anything from here up is a negative number that wrapped round.
_WRAPPED = 1 << 63


class ProfileError(ValueError):
    """A file that cannot be used. The message is one line, with the file and the cause."""


class NotAProfileError(ProfileError):
    """A file of some other kind, which a folder may well hold."""


class Progress(NamedTuple):
    point: str
    kind: Literal["throughput", "latency"]
    #: Visits to a throughput point, or arrivals at a latency point.
    visits: int
    #: By Little's law, latency is this many periods.
    in_flight: int = 1


@dataclass
class Trial:
    """One stretch of a run, with one range or line sped up by one percentage."""

    name: str
    speedup: float
    duration_ns: int
    progress: list[Progress] = field(default_factory=list)


@dataclass
class Profile:
    trials: list[Trial] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


class ImpossibleNumberError(ValueError):
    """Coz writes a negative duration where its delays outran the experiment."""


def count(value: str | int) -> int:
    number = int(value)
    if not 0 <= number < _WRAPPED:
        raise ImpossibleNumberError(f"{number} is not a count")
    return number


def percentage(value: float) -> float:
    """Whole where it can be: 100 times 0.55 is not quite 55."""
    if not 0 <= value <= 100:
        raise ImpossibleNumberError(f"{value} is not a percentage")
    value = round(value, 6)
    return int(value) if value == int(value) else value
