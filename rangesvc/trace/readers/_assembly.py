"""Collects a vendor tool's records, singly or by the column, into a Timeline."""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from rangesvc.trace.model import (
    NONE,
    Calls,
    Column,
    Label,
    Shape,
    SliceKind,
    Slices,
    Stream,
    Table,
    Thread,
    Timeline,
    Work,
)

_Table = TypeVar("_Table", bound=Table)
_Timed = TypeVar("_Timed", Slices, Work)

_PROFILER_STEP = re.compile(r"(ProfilerStep)#([0-9]{1,18})")
_BACKWARD_OPERATOR = "autograd::engine::evaluate_function"
# Tracks that a database does not number get ids above any that Linux gives a process or thread.
_FIRST_DEVICE_PID, _FIRST_STREAM_TID = 10_000_000, 20_000_000

#: For producers that record PyTorch's operators and users' ranges alike.
OPERATOR_NAME = re.compile(r"_?[a-z][a-z0-9_]*::|aclnn|\w+Backward[0-9]+$|detach_?$|record_param_comms$")


class Rows(Generic[_Table]):
    """A table that grows. A row's values are in the order of `names`."""

    def __init__(self, table: type[_Table], names: str) -> None:
        self._table = table
        self._names = names.split()
        self._values = array("q")

    def __len__(self) -> int:
        return len(self._values) // len(self._names)

    def add(self, *values: int) -> int:
        self._values.extend(values)
        return len(self) - 1

    def extend(self, *columns: Column | int) -> None:
        rows = np.column_stack(np.broadcast_arrays(*columns)).astype(np.int64, copy=False)
        self._values.frombytes(rows.tobytes())

    def table(self) -> _Table:
        rows = np.frombuffer(self._values, dtype=np.int64).reshape(-1, len(self._names))
        return self._table(**{name: rows[:, index].copy() for index, name in enumerate(self._names)})


class Assembly:
    def __init__(self) -> None:
        self.slices = Rows(Slices, "kind name thread start end end_thread step unfinished")
        self.calls = Rows(Calls, "name thread start end")
        self.work = Rows(Work, "kind name stream start end launch correlation label event")
        self.shapes: dict[Shape, int] = {}
        #: Further columns of `work`, for a reader that has them for every row.
        self.work_details: defaultdict[str, list[Column]] = defaultdict(list)
        self.threads: list[Thread] = []
        self.streams: list[Stream] = []
        self.skipped: Counter[str] = Counter()
        self._names: dict[str, int] = {}
        self._labels: dict[tuple[str, ...], int] = {}
        self._threads: dict[Hashable, int] = {}
        self._streams: dict[Hashable, int] = {}
        self._devices: dict[Hashable, int] = {}
        self._pids: dict[Hashable, int | str] = {}

    def name(self, text: str) -> int:
        return self._names.setdefault(text, len(self._names))

    def label(self, path: tuple[str, ...]) -> int:
        return self._labels.setdefault(path, len(self._labels)) if path else NONE

    def pid(self, process: Hashable, pid: int) -> int | str:
        """An id that no other process has: two hosts or containers can use the same number."""
        if process not in self._pids:
            self._pids[process] = f"{pid} ({len(self._pids)})" if pid in self._pids.values() else pid
        return self._pids[process]

    def thread(self, pid: int | str, tid: int | str) -> int:
        index = self._threads.setdefault((pid, tid), len(self.threads))
        if index == len(self.threads):
            self.threads.append(Thread(pid, tid))
        return index

    def track(self, pid: int | str, tid: int | str, name: str | None, device: int | str | None) -> int:
        index = self._streams.setdefault((pid, tid), len(self.streams))
        if index == len(self.streams):
            self.streams.append(Stream(pid, tid, name, device))
        return index

    def stream(self, process: Hashable, device: int | str, name: str) -> int:
        """A stream that has no track of its own in the file."""
        key = (process, device, name)
        if key not in self._streams:
            pid = _FIRST_DEVICE_PID + self._devices.setdefault((process, device), len(self._devices))
            self._streams[key] = self.track(pid, _FIRST_STREAM_TID + len(self.streams), name, device)
        return self._streams[key]

    def add_slice(
        self,
        kind: SliceKind,
        text: str,
        thread: int,
        start: int,
        end: int,
        end_thread: int = NONE,
        step: int = NONE,
        unfinished: bool = False,
    ) -> None:
        if numbered := _PROFILER_STEP.fullmatch(text):
            text, step = numbered[1], int(numbered[2])
        self.slices.add(kind, self.name(text), thread, start, end, end_thread, step, unfinished)

    def timeline(self, path: object, producer: str, is_json: bool = False) -> Timeline:
        slices, calls, work = self.slices.table(), self.calls.table(), self.work.table()
        for name, parts in self.work_details.items():
            setattr(work, name, np.concatenate(parts))
        calls.end = np.maximum(calls.end, calls.start)  # only its start matters
        slices, work = self._without_negative(slices), self._without_negative(work)
        last = max(int(times.max(initial=0)) for times in (slices.end, calls.end, work.end))
        slices.end[slices.unfinished == 1] = last
        self.skipped["ranges still open, ended at the last event"] += int(slices.unfinished.sum())
        self._mark_autograd_threads(slices)
        return Timeline(
            path=str(path),
            producer=producer,
            names=list(self._names),
            threads=self.threads,
            streams=self.streams,
            slices=slices,
            calls=calls,
            work=work,
            labels=[Label(scope) for scope in self._labels],
            shapes=list(self.shapes),
            skipped=+self.skipped,
            is_json=is_json,
        )

    def _without_negative(self, table: _Timed) -> _Timed:
        negative = table.end < table.start
        self.skipped["events with a negative duration"] += int(negative.sum())
        return table.take(~negative) if negative.any() else table

    def _mark_autograd_threads(self, slices: Slices) -> None:
        backward = [index for text, index in self._names.items() if text.startswith(_BACKWARD_OPERATOR)]
        runs_backward = set(slices.thread[np.isin(slices.name, backward)].tolist())
        # Backward for CPU tensors runs on the user's own thread, which is not autograd's.
        holds_steps = set(slices.thread[slices.step != NONE].tolist())
        for index, thread in enumerate(self.threads):
            worker = index in runs_backward and index not in holds_steps and thread.tid != thread.pid
            thread.autograd |= worker or (thread.name or "").startswith("pt_autograd")
