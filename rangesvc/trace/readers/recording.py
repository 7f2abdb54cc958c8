"""The files of the `trace` backend, as docs/reference/formats.md describes them."""

from __future__ import annotations

from typing import Any

from rangesvc._util import RECORDING_FORMAT
from rangesvc.trace.model import NONE, Column, SliceKind, Timeline, TraceError
from rangesvc.trace.readers._begin_end import NESTED_PHASES, Pairs
from rangesvc.trace.readers._builder import Builder
from rangesvc.trace.readers._columns import Memo, column
from rangesvc.trace.readers._format import Format, TraceFile
from rangesvc.trace.readers.json import NO_TIME, Event, nanoseconds

_VERSION = 1


def _recognises(file: TraceFile) -> bool:
    args = file.first_events[0].get("args") if file.first_events else None
    return isinstance(args, dict) and args.get("format") == RECORDING_FORMAT


def _read(file: TraceFile) -> Timeline:
    stream, header = file.stream, file.first_events[0]["args"]
    if header.get("version") != _VERSION:
        raise TraceError(
            f"{stream.path}: a recording of version {header.get('version')!r}, "
            f"and this rangesvc reads version {_VERSION}: upgrade rangesvc"
        )
    reader = _Reader()
    for batch in file.batches():
        events = list(filter(None, batch.events))
        reader.builder.skip("events with a field of the wrong type", len(batch.events) - len(events))
        reader.add([event for event in events if event.cat != "rangesvc.flow"])
    timeline = reader.finish(stream.path)
    timeline.skipped += stream.skipped
    timeline.rank = rank if isinstance(rank := header.get("rank"), int) else None
    return timeline


FORMAT = Format(_recognises, _read)


class _Reader:
    def __init__(self) -> None:
        self.builder = Builder()
        self._nested = Pairs(self.builder, SliceKind.RANGE, is_recording=True)
        self._spans = Pairs(self.builder, SliceKind.SPAN, is_recording=True)
        self._last_time = NO_TIME

    def add(self, events: list[Event]) -> None:
        others = [event for event in events if event.ph != "X"]
        self._add_complete([event for event in events if event.ph == "X"])
        self.builder.add_metadata([event for event in others if event.ph == "M"])
        nested = [event for event in others if event.ph in NESTED_PHASES]
        self._nested.add(nested, **self._args_and_steps(self.builder.args_column(nested, dict)))
        spans = [event for event in others if event.ph in ("b", "e")]
        self._spans.add(spans, **self._args_and_steps(self.builder.args_column(spans, _span_args)))
        self._last_time = int(nanoseconds([event.ts for event in others]).max(initial=self._last_time))

    def _add_complete(self, events: list[Event]) -> None:
        builder = self.builder
        start, end, usable = builder.intervals(events)
        self._last_time = int(end[usable].max(initial=self._last_time))
        builder.slices.add(
            usable,
            start=start,
            end=end,
            name=builder.name_column(events),
            thread=builder.thread_column(events),
            continued=column([bool(event.continued) for event in events]),
            **self._args_and_steps(builder.args_column(events, dict)),
        )

    def _args_and_steps(self, args: Column) -> dict[str, Column]:
        return {"args": args, "step": Memo(self._step).column(args.tolist())}

    def _step(self, args: int) -> int:
        step = None if args == NONE else self.builder.args[args].get("step")
        return step if type(step) is int and 0 <= step < 1 << 63 else NONE

    def finish(self, path: str) -> Timeline:
        self._nested.finish(self._last_time)
        self._spans.finish(self._last_time)
        return self.builder.timeline(path, "rangesvc", is_json=True)


def _span_args(args: dict[str, Any]) -> dict[str, Any]:
    args.pop("parent", None)
    if "user_parent" in args:
        args["parent"] = args.pop("user_parent")
    return args
