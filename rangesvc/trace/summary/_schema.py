"""The summary of one or more traces. Its JSON encoding is the format of `rangesvc summary --json`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from rangesvc.trace.summary._document import Document

TOP_KERNELS = 5
BREAKDOWN = ("compute_ns", "communication_ns", "exposed_communication_ns", "idle_ns")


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
    communication_ns: list[int] = field(default_factory=list)  # the part of gpu_ns


class RankSeries(Struct):
    """Columns with an entry for each rank that has a range, in order of rank."""

    rank: list[int] = field(default_factory=list)
    count: list[int] = field(default_factory=list)
    cpu_ns: list[int] = field(default_factory=list)
    gpu_ns: list[int] = field(default_factory=list)
    communication_ns: list[int] = field(default_factory=list)


class Spread(Struct, gc=False):
    """A range's total time on each of the ranks that have it."""

    measure: Literal["gpu_ns", "cpu_ns"]
    min_ns: int
    median_ns: int
    max_ns: int
    slowest_rank: int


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
    compute_ns: int = 0
    communication_ns: int = 0
    exposed_communication_ns: int = 0
    idle_ns: int = 0
    backward_cpu_ns: int = 0
    backward_gpu_ns: int = 0
    unfinished: int = 0
    cpu_p50_ns: int | None = None
    cpu_p99_ns: int | None = None
    kernels: list[Kernel] = field(default_factory=list)
    by_step: Series = field(default_factory=Series)
    by_rank: RankSeries = field(default_factory=RankSeries)
    #: None in a job of one rank.
    ranks: Spread | None = None


class Gpu(Struct):
    events: int = 0
    ns: int = 0
    busy_ns: int = 0
    compute_ns: int = 0
    communication_ns: int = 0
    exposed_communication_ns: int = 0
    idle_ns: int = 0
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
    #: What the trace says, or else its name.
    rank: int | None
    #: The rank in `Range.by_rank`. Files with no rank get numbers that no other file has.
    job_rank: int = 0


class Failure(Struct):
    """A file that was left out."""

    path: str
    error: str


class Straggler(Struct):
    """The rank that the others wait for."""

    rank: int
    #: The deepest range that explains most of its extra work, or ().
    path: tuple[str, ...]
    #: Its work in a step, less the median rank's.
    excess_ns: int
    evidence: str


class Flag(Struct):
    """Records that make a figure doubtful."""

    source: int
    kind: str
    message: str
    events: int
    ns: int


class Summary(Document, kw_only=True):
    """The time of every range. A range's row comes before those of its children."""

    format: Literal["rangesvc.summary"] = "rangesvc.summary"
    version: Literal[1] = 1
    ranges: list[Range]
    gpu: Gpu
    steps: list[Step] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    warnings: list[Flag] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    straggler: Straggler | None = None
    failed: list[Failure] = field(default_factory=list)
