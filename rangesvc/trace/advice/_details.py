"""Python frames and operators' input shapes, which only advice needs, from a second pass over the file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from rangesvc.trace.model import Thread, Timeline
from rangesvc.trace.readers._events import ArgsDecoder, Event
from rangesvc.trace.readers._times import nanoseconds
from rangesvc.trace.readers.json import JsonStream

_FRAME = re.compile(r"[^<].*\(\d+\): .*")
_FRAMEWORK = re.compile(r"(^|[/\\])((torch|triton|rangesvc)[/\\]|(contextlib|threading|runpy)\.py\()")
_INSTALLED = re.compile(r"(site|dist)-packages[/\\]|[/\\]lib[/\\]python3")


class _OperatorArgs(msgspec.Struct, gc=False):
    dims: Any = msgspec.field(default=None, name="Input Dims")
    old_dims: Any = msgspec.field(default=None, name="Input dims")
    stack: Any = msgspec.field(default=None, name="Call stack")


_OPERATOR_ARGS = ArgsDecoder(_OperatorArgs)


@dataclass
class Details:
    #: A hash of each operator's input shapes, by its start and name.
    shapes: dict[tuple[int, str], int] = field(default_factory=dict)
    #: For each thread id: start, end, and frames from the innermost out.
    stacks: dict[str, list[tuple[int, int, list[str]]]] = field(default_factory=dict)

    def source(self, threads: Iterable[Thread], time: int) -> str | None:
        """The innermost frame of the user's own, on the first of the threads that has one."""
        frames = []
        for thread in threads:
            around = [each for each in self.stacks.get(str(thread.tid), ()) if each[0] <= time < each[1]]
            around.reverse()  # a file lists callers first, which settles equal lengths
            around.sort(key=lambda each: each[1] - each[0])
            frames += [frame for _, _, stack in around for frame in stack]
        return min(frames, key=lambda frame: bool(_INSTALLED.search(frame)), default=None)


def read_details(timeline: Timeline, operators: set[tuple[int, str]], start: int, end: int) -> Details:
    """The shapes of `operators`, and the frames that are open at some time from `start` to `end`."""
    details = Details()
    if timeline.producer != "kineto":
        return details
    for batch in JsonStream(timeline.path).batches(Event):
        events = [e for e in batch.events if e and e.cat in ("cpu_op", "Operator", "python_function")]
        if not events:
            continue
        begins = nanoseconds([event.ts for event in events])
        ends = begins + np.maximum(nanoseconds([event.dur for event in events]), 0)
        for event, began, ended in zip(events, begins.tolist(), ends.tolist(), strict=True):
            name, inside = str(event.name), began < end and ended > start
            stack = name
            if event.cat != "python_function" and (inside or (began, name) in operators):
                args = _OPERATOR_ARGS.one(event.args)
                details.shapes[began, name] = hash(str(args.dims or args.old_dims))
                stack = str(args.stack)
            if inside and (frames := _own_frames(stack)):
                details.stacks.setdefault(str(event.tid), []).append((began, ended, frames))
    return details


def _own_frames(stack: str) -> list[str]:
    return [frame for frame in stack.split(";") if _FRAME.fullmatch(frame) and not _FRAMEWORK.search(frame)]
