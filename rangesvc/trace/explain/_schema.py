"""An explanation. Its JSON encoding is the format of `rangesvc explain --json`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from rangesvc.trace.summary import Document
from rangesvc.trace.summary.budget import KindName

Path = tuple[str, ...]


class Entry(Struct):
    """The time of one owner over all periods. It leaves out the paths below its own."""

    kind: KindName
    path: Path
    ns: int


class Finding(Struct):
    #: A kind of the budget, or else `straggler`, `hang`, `slow_steps`, `cannot_tell` or `assumption`.
    kind: str
    path: Path
    #: What was found, and what to try next.
    text: str
    #: The time that it is about, in the periods that it is about. 0 if it is about none.
    ns: int = 0


class Gap(Struct):
    """One unbroken stretch in which the GPU was starved. Each name accounts for at least half of it."""

    ns: int
    path: Path
    #: The step's number, or None in a trace with no steps.
    step: int | None = None
    operator: str | None = None
    #: A call to the GPU's runtime.
    call: str | None = None
    #: A Python frame, and how long it lasted, inside the gap or not.
    frame: str | None = None
    frame_ns: int | None = None
    #: The blocking call in which the host let the GPU run out of work.
    after: str | None = None


class Explanation(Document, kw_only=True):
    """Totals over the whole steps of all ranks. The budget adds up to `period_ns`."""

    format: Literal["rangesvc.explanation"] = "rangesvc.explanation"
    version: Literal[1] = 1
    #: Each rank's count, added up. 0 for traces with no steps, each of which is one period.
    steps: int = 0
    period_ns: int = 0
    #: Largest first.
    budget: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    headline: str = ""
    #: What to divide by for the mean.
    periods: int = 0
    ranks: int = 0
    #: The part of `period_ns` from the end of a step's range to the start of the next.
    between_ns: int = 0
    #: The largest of one trace. A saved summary has none.
    gaps: list[Gap] = field(default_factory=list)
