"""Traces from torch.profiler, which are Chrome traces with categories of their own."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rangesvc.trace.model import Timeline
from rangesvc.trace.readers import chrome
from rangesvc.trace.readers._format import Format, TraceFile
from rangesvc.trace.readers._kineto_events import OPERATORS, PRODUCER
from rangesvc.trace.readers.json import ArgsDecoder, Event, JsonStream, nanoseconds


def _recognises(file: TraceFile) -> bool:
    """`chrome` would read these too, but looking for other producers is a third of a small file's work."""
    first = file.first_batch
    return first is not None and b'"schemaVersion"' in file.stream.head and b'"External id"' in first.data


FORMAT = Format(_recognises, chrome.read)

_FRAME = re.compile(r"[^<].*\(\d+\): .*")
_FRAMEWORK = re.compile(r"(^|[/\\])((torch|triton|rangesvc)[/\\]|(contextlib|threading|runpy)\.py\()")


class Frame(NamedTuple):
    """A call of a Python function or of an operator."""

    tid: str
    start: int
    end: int
    name: str
    #: Python's frames, from the innermost out, as `file(line): function`.
    stack: list[str]
    #: An operator's input shapes, as text.
    inputs: str | None

    def outside_framework(self) -> list[str]:
        """The stack, less built-in functions and the frames of PyTorch and its like."""
        return [each for each in self.stack if _FRAME.fullmatch(each) and not _FRAMEWORK.search(each)]


class _OperatorArgs(msgspec.Struct, gc=False):
    dims: Any = msgspec.field(default=None, name="Input Dims")
    old_dims: Any = msgspec.field(default=None, name="Input dims")
    stack: Any = msgspec.field(default=None, name="Call stack")


_OPERATOR_ARGS = ArgsDecoder(_OperatorArgs)


def read_frames(
    timeline: Timeline, operators: Container[tuple[int, str]], start: int, end: int
) -> Iterator[Frame]:
    """The calls that are open at some time from `start` to `end`, and `operators`, given by start and name.

    A timeline leaves out stacks and shapes, so this reads the file again. No other producer records them.
    """
    if timeline.producer != PRODUCER:
        return
    for batch in JsonStream(timeline.path).batches(Event):
        events = [e for e in batch.events if e and (e.cat in OPERATORS or e.cat == "python_function")]
        if not events:
            continue
        begins = nanoseconds([event.ts for event in events])
        ends = begins + np.maximum(nanoseconds([event.dur for event in events]), 0)
        for event, began, ended in zip(events, begins.tolist(), ends.tolist(), strict=True):
            name, inside = str(event.name), began < end and ended > start
            if event.cat in OPERATORS and (inside or (began, name) in operators):
                args = _OPERATOR_ARGS.one(event.args)
                stack = str(args.stack).split(";") if inside else []
                yield Frame(str(event.tid), began, ended, name, stack, str(args.dims or args.old_dims))
            elif inside:
                yield Frame(str(event.tid), began, ended, name, name.split(";"), None)
