"""Picks experiments, and measures each from one progress point to another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from random import Random

from rangesvc.causal.runtime._delays import Delays
from rangesvc.causal.runtime._seen import Seen

#: An experiment lasts at least this many visits to a progress point.
LEAST_VISITS = 5
_MOST_CANDIDATES = 10_000
_MOST_NAMED = 8


@dataclass
class Plan:
    output: str
    ranges: list[str]
    speedups: list[int]
    duration_ns: int
    seed: int | None = None


@dataclass
class Result:
    name: str
    speedup: int
    duration_ns: int
    entries: int
    visits: dict[str, int]


@dataclass
class _Phase:
    real_start: int
    virtual_start: float
    #: Queues fill or drain after each change of speed, so a first phase goes unmeasured.
    is_measured: bool
    visits: Counter[str] = field(default_factory=Counter)


class Experiments:
    def __init__(self, plan: Plan, delays: Delays, report: Callable[[Result], None]) -> None:
        self._plan, self._delays, self._report = plan, delays, report
        self._random = Random(plan.seed)
        self._entries: Counter[str] = Counter()
        self._points: dict[str, int] = {}
        self._choice: tuple[str, int] | None = None
        self._pending: list[tuple[str, int]] = []
        self._phase: _Phase | None = None
        self._visits: Counter[str] = Counter()
        self._first_visit = self._last_visit = 0

    def seen(self) -> Seen:
        names = list(self._entries)
        return Seen(
            visits=max(list(self._visits.values()), default=0),
            visited_ns=self._last_visit - self._first_visit,
            other_ranges=[name for name in names if not self._wanted(name)][:_MOST_NAMED],
            has_range_to_try=self._choice is not None or any(map(self._wanted, names)),
        )

    def entered(self, name: str) -> None:
        if len(self._entries) < _MOST_CANDIDATES or name in self._entries:
            self._entries[name] += 1

    def visit(self, point: str, virtual_now: float) -> None:
        """One thread at a time."""
        self._points[point] = 0
        now, phase = self._delays.clock.now(), self._phase
        self._visits[point] += 1
        self._last_visit = now
        if phase is None:
            self._first_visit = now
            self._phase = _Phase(now, virtual_now, is_measured=False)
            return
        phase.visits[point] += 1
        share = 1 if phase.is_measured else 2
        if (
            phase.visits[point] * share < LEAST_VISITS
            or (now - phase.real_start) * share < self._plan.duration_ns
        ):
            return
        if self._choice and phase.is_measured:
            name, speedup = self._choice
            duration = max(1, round(virtual_now - phase.virtual_start))
            self._report(Result(name, speedup, duration, self._entries[name], self._points | phase.visits))
        measures_next = self._choice is not None and not phase.is_measured
        if measures_next:
            self._entries = Counter()
        else:
            self._choose()
        self._phase = _Phase(now, virtual_now, measures_next)

    def _choose(self) -> None:
        """Each speedup is paired with a baseline, in either order, so that drift falls on both alike."""
        if not self._pending and (names := [name for name in sorted(self._entries) if self._wanted(name)]):
            name = self._random.choice(names)
            self._pending = [(name, 0), (name, self._random.choice(self._plan.speedups))]
            self._random.shuffle(self._pending)
        self._choice = self._pending.pop() if self._pending else None
        chosen, speedup = self._choice or (None, 0)
        self._delays.choose(chosen, speedup / 100)

    def _wanted(self, name: str) -> bool:
        if not self._plan.ranges:
            return name != "step"  # a faster step is a faster program by definition
        spellings = (name, name.split(":", 1)[-1])  # with its domain, and without
        return any(
            glob == each or fnmatchcase(each, glob) for glob in self._plan.ranges for each in spellings
        )
