"""The format of `rangesvc where --json`. docs/reference/formats.md describes it."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rangesvc.waits import Path

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Open(Struct, omit_defaults=True, gc=False):
    name: str
    ns: _Count
    #: The median of this path's ranges that have ended, or 0 if none has.
    usual_ns: _Count | None = None


class Thread(Struct, omit_defaults=True, gc=False):
    """A thread's ranges, a task's, or a start/end range."""

    name: str
    #: Outermost first.
    open: list[Open]
    kind: Literal["thread", "task", "span"] = "thread"
    #: The thread that stands for the process: the one with the steps, or else the main one.
    main: bool = False
    #: How many tasks or spans of this path it stands for. The times are the oldest one's.
    count: _Count = 1
    #: The start of its path, where that is in another thread or task, or has ended.
    under: Path = ()
    #: How long ago a range last began or ended on the main thread.
    quiet_ns: _Count | None = None

    @property
    def path(self) -> Path:
        return (*self.under, *(each.name for each in self.open))


class Position(Struct, gc=False):
    """Where one process is."""

    host: str
    pid: _Count
    rank: _Count | None
    state: Literal["running", "stopped", "dead"]
    step: _Count | None
    threads: list[Thread]
    name: str = ""
    #: The rank that a helper, such as a loader's worker, inherited. Its `rank` is None.
    helper_of: _Count | None = None
    #: Into `Where.jobs`.
    job: _Count = 0
    job_size: _Count | None = None
    parent_pid: _Count | None = None
    run: str = ""
    rendezvous: str = ""
    #: In Unix time: its first range, and the moment to which its times run.
    started_ns: int = 0
    seen_ns: int = 0
    #: How much of a stopped process's times came after it was last known to run.
    stopped_ns: _Count = 0
    #: Its median step.
    step_ns: _Count | None = None
    #: In a dead process, the ranges that ended last on its main thread, as an exception ends them.
    last_ended: Thread | None = None
    #: How many open ranges are past the file's limit, and not listed.
    unlisted: _Count = 0

    @property
    def main_thread(self) -> Thread | None:
        """Another program's document may mark none."""
        for thread in self.threads:
            if thread.main:
                return thread
        for thread in self.threads:
            if thread.kind == "thread" and (thread.name == "MainThread" or len(self.threads) == 1):
                return thread
        return None


class Job(Struct):
    """The ranks of one job and their helpers, or the processes of a program that has no ranks."""

    #: Where its processes are, then what follows from that.
    sentences: list[str]
    suspects: list[int] = field(default_factory=list)
    #: The first and last of each run of ranks that no process has.
    missing: list[tuple[int, int]] = field(default_factory=list)
    #: It is dead, and another has begun since.
    earlier: bool = False


class Where(Struct, kw_only=True):
    format: Literal["rangesvc.where"] = "rangesvc.where"
    version: Literal[1] = 1
    #: The ranks that the others wait for, in all but earlier jobs.
    suspects: list[int]
    processes: list[Position]
    jobs: list[Job]
