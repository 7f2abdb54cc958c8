"""What rocprofv3's records mean, whether they come from a database or from CSV files."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path

from rangesvc.trace.model import NONE, SliceKind, WorkKind, rank_in_name
from rangesvc.trace.readers._builder import Builder
from rangesvc.trace.readers._registry import stem
from rangesvc.trace.readers._withdrawn import KNOWN_MARKS, add_mark

_SPAN_FUNCTIONS = ("roctxProcessRange", "roctxRangeStart")
_RANGE_FUNCTIONS = ("roctxThreadRange", "roctxRangePush", *_SPAN_FUNCTIONS)


def files_under(folder: Path) -> list[Path]:
    """rocprofv3 writes to FOLDER/HOST/, and launchers add a level for each rank."""
    return sorted(path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))


def pid_in_name(file: Path) -> int:
    """Unless it is told a name, rocprofv3 writes HOST/PID_kernel_trace.csv and the like."""
    prefix = file.name.partition("_")[0]
    return int(prefix) if prefix.isdecimal() and len(prefix) < 10 else NONE


def _host_in_path(file: Path) -> str | None:
    folder = file.absolute().parent.name
    return folder if pid_in_name(file) != NONE and rank_in_name(folder) is None else None


def is_results_file(path: str) -> bool:
    """rocprofv3 writes the same events in each format that is asked for."""
    return stem(path).endswith("_results")


def kernel_kind(name: str) -> WorkKind:
    """HIP does most copies and memsets with kernels of its own."""
    if name.startswith("__amd_rocclr_copy"):
        return WorkKind.COPY
    return WorkKind.MEMSET if name.startswith("__amd_rocclr_fill") else WorkKind.KERNEL


class Process:
    """One process's records. Its regions must be added before its work."""

    def __init__(
        self, out: Builder, key: Hashable, pid: int | None, file: Path, host: str | None = None
    ) -> None:
        """`pid` is None for the work that could be any of several processes', and NONE if it is not known."""
        self._out = out
        self._key = key
        self._id = None if pid is None else out.pid((key, pid), pid)
        if self._id is not None:
            identity = out.identity(self._id)
            identity.host, identity.rank = host or _host_in_path(file), rank_in_name(str(file))
        self._launches: dict[int, tuple[int, int]] = {}

    def thread(self, pid: int, tid: int) -> int:
        return self._out.threads.number(self._out.pid((self._key, pid), pid), tid)

    def add_marker(self, function: str, text: str, pid: int, tid: int, start: int, end: int) -> None:
        is_range = function.startswith(_RANGE_FUNCTIONS) or not function.startswith("roctx")
        if is_range and start != end:
            # Nothing says where a start/stop range ended, so it can own no work.
            kind = SliceKind.SPAN if tid == 0 or function.startswith(_SPAN_FUNCTIONS) else SliceKind.RANGE
            self._out.add_slice(kind, text, self.thread(pid, tid), start, end)
        elif text in KNOWN_MARKS:
            add_mark(self._out, text, self.thread(pid, tid), start)

    def add_call(self, name: str, pid: int, tid: int, start: int, end: int, correlation: int) -> None:
        row = self._out.calls.append(self._out.names[name], self.thread(pid, tid), start, end)
        if correlation > 0:
            self._launches.setdefault(correlation, (row, tid))

    def add_work(
        self,
        kind: WorkKind,
        name: str,
        place: tuple[int | str, str],
        start: int,
        end: int,
        correlation: int,
        tid: int = NONE,
    ) -> None:
        """`place` is the device and the stream's name. With `tid`, only that thread's call is its launch."""
        launch, launcher = self._launches.get(correlation, (NONE, NONE))
        if tid > 0 and tid != launcher:
            launch = NONE
        stream = self._out.stream(self._key, *place, self._id)
        self._out.work.append(
            kind, self._out.names[name], stream, start, end, launch, correlation, NONE, NONE
        )


def stream_name(stream: int, queue: int) -> str:
    """Stream 0 is also what the tool writes when it does not know, and then the queue says more."""
    return f"queue {queue}" if stream <= 0 and queue > 0 else f"stream {max(stream, 0)}"
