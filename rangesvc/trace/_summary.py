"""The summary of one or more traces. Its JSON encoding is the format of `rangesvc summary --json`."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

TOP_KERNELS = 5


class Amount(Struct):
    events: int = 0
    ns: int = 0


class Kernel(Struct, gc=False):
    name: str
    events: int
    ns: int


class Series(Struct):
    """Columns with an entry for each step in which a range, or one below it, began or launched work."""

    index: list[int] = field(default_factory=list)  # into Summary.steps
    count: list[int] = field(default_factory=list)
    cpu_ns: list[int] = field(default_factory=list)
    gpu_ns: list[int] = field(default_factory=list)


class Range(Struct):
    path: tuple[str, ...]
    count: int = 0
    cpu_ns: int = 0
    cpu_self_ns: int = 0
    gpu_events: int = 0
    gpu_ns: int = 0
    gpu_self_ns: int = 0
    gpu_busy_ns: int = 0
    gpu_busy_in_steps_ns: int = 0
    backward_cpu_ns: int = 0
    backward_gpu_ns: int = 0
    unfinished: int = 0
    cpu_p50_ns: int | None = None
    cpu_p99_ns: int | None = None
    kernels: list[Kernel] = field(default_factory=list)
    by_step: Series = field(default_factory=Series)


class Gpu(Struct):
    events: int = 0
    ns: int = 0
    busy_ns: int = 0
    unattributed: dict[str, Amount] = field(default_factory=dict)
    kernels: list[Kernel] = field(default_factory=list)
    #: The work of graph replays: by how its node was found, and the rest by why it was not.
    graph_matched: dict[str, Amount] = field(default_factory=dict)
    graph_unmatched: dict[str, Amount] = field(default_factory=dict)


class Step(Struct, gc=False):
    source: int  # into Summary.sources
    number: int
    cpu_ns: int
    gpu_ns: int
    gpu_period_ns: int | None
    ns: int
    unfinished: bool


class Source(Struct):
    path: str
    producer: str
    rank: int | None


class Flag(Struct):
    """Records that make a figure doubtful."""

    source: int
    kind: str
    message: str
    events: int
    ns: int


class Summary(Struct, kw_only=True):
    """The time of every range. A range's row comes before those of its children."""

    format: Literal["rangesvc.summary"] = "rangesvc.summary"
    version: Literal[1] = 1
    ranges: list[Range]
    gpu: Gpu
    steps: list[Step] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    warnings: list[Flag] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The summary as `json.loads` gives it from the command's output."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain
