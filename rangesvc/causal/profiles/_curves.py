"""Turns trials into curves: the program's speedup for each speedup of a range or line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import pstdev

from rangesvc.causal.profiles._trials import Progress, Trial

_Samples = list[tuple[int, Progress]]


@dataclass
class Point:
    speedup: float
    program_speedup: float
    error: float
    trials: int


@dataclass
class Curve:
    name: str
    progress_point: str
    kind: str
    points: list[Point] = field(default_factory=list)
    #: Why there is nothing to plot.
    reason: str | None = None
    no_progress_at: list[float] = field(default_factory=list)

    @property
    def gains(self) -> list[float]:
        return [point.program_speedup for point in self.points if point.speedup]

    @property
    def impact(self) -> float:
        """The curve's mean height, so that curves that end at different speedups compare."""
        line = [(0.0, 0.0), *((p.speedup, p.program_speedup) for p in self.points if p.speedup)]
        area = sum((right - left) * (low + high) / 2 for (left, low), (right, high) in pairwise(line))
        return area / (line[-1][0] or 1)

    def only(self, speedups: Collection[float]) -> Curve:
        points = [point for point in self.points if point.speedup in speedups]
        return replace(
            self,
            points=points,
            reason=self.reason or (None if points else "not measured at these speedups"),
            no_progress_at=[speedup for speedup in self.no_progress_at if speedup in speedups],
        )


ORDERS: dict[str, Callable[[Curve], float]] = {
    "impact": lambda curve: -curve.impact,
    "max": lambda curve: -max(curve.gains, default=0),
    "min": lambda curve: min(curve.gains, default=0),
    "name": lambda curve: 0,
}


def sort_curves(curves: Iterable[Curve], order: str) -> list[Curve]:
    key = ORDERS[order]
    return sorted(curves, key=lambda c: (c.reason is not None, key(c), c.name, c.progress_point, c.kind))


def build_curves(trials: Sequence[Trial], deviations: float = 1) -> list[Curve]:
    series: dict[tuple[str, str, str], dict[float, _Samples]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for progress in trial.progress:
            by_speedup = series[trial.name, progress.point, progress.kind]
            by_speedup[trial.speedup].append((trial.duration_ns, progress))
    pointless = {trial.name for trial in trials} - {name for name, _, _ in series}
    return [
        *(_measure(Curve(*key), by_speedup, deviations) for key, by_speedup in series.items()),
        *(Curve(name, "", "throughput", reason="no progress") for name in sorted(pointless)),
    ]


def _measure(curve: Curve, by_speedup: dict[float, _Samples], deviations: float) -> Curve:
    if 0 not in by_speedup:
        return replace(curve, reason="no baseline")
    costs = {speedup: _cost(samples) for speedup, samples in sorted(by_speedup.items())}
    baseline = costs[0]
    if baseline == 0 and curve.kind == "latency":
        return replace(curve, reason="nothing in flight in the baseline")
    if not baseline:
        return replace(curve, reason="no progress in the baseline" if any(costs.values()) else "no progress")
    for speedup, cost in costs.items():
        if cost is None:
            curve.no_progress_at.append(speedup)
            continue
        each = [one for sample in by_speedup[speedup] if (one := _cost([sample])) is not None]
        error = deviations * 100 * pstdev(each) / baseline
        curve.points.append(Point(speedup, 100 * (1 - cost / baseline), error, len(each)))
    if not curve.gains:
        curve.reason = "no progress when sped up" if curve.no_progress_at else "only a baseline"
    return curve


def _cost(samples: _Samples) -> float | None:
    """The period of a throughput point, or the latency of a latency point."""
    visits = sum(progress.visits for _, progress in samples)
    return sum(duration * progress.in_flight for duration, progress in samples) / visits if visits else None
