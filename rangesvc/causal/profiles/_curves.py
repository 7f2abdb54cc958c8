"""Turns trials into curves: the program's speedup for each speedup of a range or line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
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
    #: The least error of any point, since each is held against the baseline. None with no repeated trial.
    noise: float | None = None

    @property
    def gains(self) -> list[float]:
        return [point.program_speedup for point in self.points if point.speedup]

    @property
    def impact(self) -> float:
        """The curve's mean height, so that curves that end at different speedups compare."""
        return self._mean_height(lambda point: point.program_speedup)

    @property
    def inconclusive(self) -> bool:
        """Whether the impact is within its error of zero, or no error is known."""
        if self.reason:
            return False
        noise = self.noise
        return noise is None or abs(self.impact) <= self._mean_height(lambda point: max(point.error, noise))

    def as_dict(self) -> dict[str, object]:
        return {**asdict(self), "impact": self.impact, "inconclusive": self.inconclusive}

    def _mean_height(self, height: Callable[[Point], float]) -> float:
        line = [(0.0, 0.0), *((point.speedup, height(point)) for point in self.points if point.speedup)]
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
    """Except by name, findings come before inconclusive curves. Those with no curve come last."""

    def place(curve: Curve) -> tuple[bool, bool, float, str, str, str]:
        is_doubtful = curve.inconclusive and order != "name"
        return (
            bool(curve.reason),
            is_doubtful,
            ORDERS[order](curve),
            curve.name,
            curve.progress_point,
            curve.kind,
        )

    return sorted(curves, key=place)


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
    if repeated := [point for point in curve.points if point.trials > 1]:
        curve.noise = repeated[0].error  # the baseline's, unless that ran only once
    if not curve.gains:
        curve.reason = "no progress when sped up" if curve.no_progress_at else "only a baseline"
    return curve


def _cost(samples: _Samples) -> float | None:
    """The period of a throughput point, or the latency of a latency point."""
    visits = sum(progress.visits for _, progress in samples)
    return sum(duration * progress.in_flight for duration, progress in samples) / visits if visits else None
