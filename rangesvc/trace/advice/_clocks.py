"""A step as two clocks, the host's and the GPU's, and what a graph does to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, groupby
from typing import NamedTuple

_NEVER = -(1 << 100)
#: A graph of one launch saves no launch.
_FEWEST_LAUNCHES = 2


class Delay(NamedTuple):
    """How far each clock is, after some part of a step, past each clock before it. The later one counts.

    These compose, so a part of any length costs the same to simulate.
    """

    host_host: int = 0
    host_gpu: int = _NEVER
    gpu_host: int = _NEVER
    gpu_gpu: int = 0

    def then(self, later: Delay) -> Delay:
        return Delay(
            max(self.host_host + later.host_host, self.host_gpu + later.gpu_host),
            max(self.host_host + later.host_gpu, self.host_gpu + later.gpu_gpu),
            max(self.gpu_host + later.host_host, self.gpu_gpu + later.gpu_host),
            max(self.gpu_host + later.host_gpu, self.gpu_gpu + later.gpu_gpu),
        )

    def period(self) -> int:
        """The time of one round, once this has been repeated for long."""
        return max(self.host_host, self.gpu_gpu, (self.host_gpu + self.gpu_host) // 2)


WAIT = Delay(gpu_host=0)


def queue(gpu_ns: int) -> Delay:
    return Delay(host_gpu=gpu_ns, gpu_gpu=gpu_ns)


def in_turn(delays: Iterable[Delay]) -> Delay:
    return reduce(Delay.then, delays, Delay())


class Cause(NamedTuple):
    """Why a part of a step cannot be captured."""

    reason: str
    name: str
    source: str | None = None


@dataclass
class Part:
    start: int
    end: int
    eager: Delay
    #: Its work, back to back.
    gpu_ns: int
    #: Rows of `Timeline.calls`.
    launches: list[int] = field(default_factory=list)
    cause: Cause | None = None
    #: Host time between it and the part before.
    lead_ns: int = 0


def join(parts: Sequence[Part]) -> Part:
    rest = (Delay(part.lead_ns).then(part.eager) for part in parts[1:])
    return Part(
        start=parts[0].start,
        end=parts[-1].end,
        eager=parts[0].eager.then(in_turn(rest)),
        gpu_ns=sum(part.gpu_ns for part in parts),
        launches=[call for part in parts for call in part.launches],
        cause=parts[0].cause,
        lead_ns=parts[0].lead_ns,
    )


@dataclass
class StepModel:
    #: Stretches and blockers, in order.
    parts: list[Part]
    #: Host time after the last part.
    tail_ns: int
    launch_ns: int
    #: The slowest launch call in a stretch.
    longest_launch_ns: int
    #: Operators that wait for the GPU in other steps only.
    other_waits: list[str]
    #: Work that no step launched, and that the GPU must finish before it starts on this step's.
    backlog_ns: int = 0

    def is_stretch(self, part: Part) -> bool:
        return part.cause is None and len(part.launches) >= _FEWEST_LAUNCHES

    def eager_ns(self) -> int:
        return self._period(map(_eager, self.parts))

    def overhang_ns(self) -> int:
        """How long a step's last work runs on into the next step, without holding that one up."""
        step = self._whole(map(_eager, self.parts))
        return max(step.host_gpu - step.period(), 0)

    def graphed_ns(self) -> int:
        return self._period(map(self._graphed, self.parts))

    def alone_ns(self) -> list[int]:
        """For each part, the step's time if it alone is captured."""
        eager = [_eager(part) for part in self.parts]
        before = accumulate(eager, Delay.then, initial=self._start())
        after = [Delay(self.tail_ns)]  # built from the last part backwards
        for delay in reversed(eager[1:]):
            after.append(delay.then(after[-1]))
        return [
            first.then(self._graphed(part)).then(last).period()
            for first, part, last in zip(before, self.parts, reversed(after), strict=False)
        ]

    def graphed_without_ns(self, cause: Cause) -> int:
        return self._period(self._without(cause))

    def _without(self, cause: Cause) -> Iterator[Delay]:
        """The blocker's GPU work joins its neighbours' graph. The host time round it stays."""
        for is_free, group in groupby(self.parts, lambda part: part.cause in (None, cause)):
            parts = list(group)
            if is_free and any(part.cause for part in parts):
                gpu_ns = sum(part.gpu_ns for part in parts)
                yield Delay(sum(part.lead_ns for part in parts) + self.launch_ns).then(queue(gpu_ns))
            else:
                yield from map(self._graphed, parts)

    def _graphed(self, part: Part) -> Delay:
        if not self.is_stretch(part):
            return _eager(part)
        return Delay(part.lead_ns + self.launch_ns).then(queue(part.gpu_ns))

    def _period(self, delays: Iterable[Delay]) -> int:
        return self._whole(delays).period()

    def _whole(self, delays: Iterable[Delay]) -> Delay:
        return self._start().then(in_turn(delays)).then(Delay(self.tail_ns))

    def _start(self) -> Delay:
        return queue(self.backlog_ns) if self.backlog_ns else Delay()


def _eager(part: Part) -> Delay:
    return Delay(part.lead_ns).then(part.eager)
