"""Saves the dumps of `watch`, at a bounded rate, and says what it saved."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from rangesvc._util import OVERWRITTEN
from rangesvc.cli._messages import tell
from rangesvc.cli._output import atomic_writer
from rangesvc.live import Process
from rangesvc.live.dump import Snapshot, write_recording
from rangesvc.live.watch import DumpFolder, Slow
from rangesvc.render import format_duration, printable

Reason = Literal["slow", "hang"]


def say(line: str) -> None:
    """The log may be on the disk that is full, or have lost its reader."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{printable(line)}\n".encode(sys.stdout.encoding or "utf-8"))


def warn(line: str) -> None:
    with suppress(OSError):
        tell(line)


def describe_slow(process: Process, slowest: list[Slow], count: int) -> str:
    first = slowest[0]
    who = f"process {process.pid}" + ("" if process.rank is None else f" (rank {process.rank})")
    took = "had taken" if first.kept.range.end_ns is None else "took"
    text = f"Slow: {'/'.join(first.kept.range.path)} {took} {format_duration(first.ns)} in {who}"
    text += " when that died" if first.kept.range.end_ns is None else ""
    text += f", and its limit is {format_duration(first.limit_ns)}."
    if count > 1:
        text += f" {count - 1:,} more {'was' if count == 2 else 'were'} slow"
        text += f", and the slowest {len(slowest):,} are kept." if len(slowest) < count else "."
    if cut := sum(not each.kept.is_whole for each in slowest):
        whom = "it" if count == 1 else f"{cut:,} of them"
        text += f' The ring outran {whom}: "{OVERWRITTEN}" stands for lost children. Raise RANGE_LIVE_MB.'
    return text


class Dumps:
    def __init__(self, folder: DumpFolder, every_ns: int) -> None:
        self._folder, self._every_ns = folder, every_ns
        self._last_ns: dict[Reason, int] = {}
        self._last_problem = ""

    def is_due(self, reason: Reason) -> bool:
        return reason not in self._last_ns or time.monotonic_ns() - self._last_ns[reason] >= self._every_ns

    def save(
        self, reason: Reason, snapshots: Iterable[Snapshot], meanwhile: Callable[[], None]
    ) -> Path | None:
        """A failure gets one line, however often it repeats. `meanwhile` is called now and then."""
        try:
            path = self._write(reason, snapshots, meanwhile)
        except OSError as error:
            problem = f"cannot save a dump in {self._folder.folder}: {error.strerror or error}"
            if problem != self._last_problem:
                warn(problem)
            self._last_problem = problem
            return None
        finally:
            self._last_ns[reason] = time.monotonic_ns()
        self._last_problem = ""
        say(f"Saved {path}")
        return path

    def _write(self, reason: Reason, snapshots: Iterable[Snapshot], meanwhile: Callable[[], None]) -> Path:
        path = self._folder.new_path(reason)
        with atomic_writer(path) as write:

            def write_some(text: bytes) -> None:
                write(text)
                meanwhile()

            if not write_recording(snapshots, write_some):
                raise OSError("its live files can no longer be read")
        if not self._folder.make_room_for(path):
            raise OSError("it is larger than --keep-mb allows")
        return path
