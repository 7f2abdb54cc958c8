"""Writes an annotated trace a batch at a time. Events that gain nothing are copied as bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rangesvc.trace.attribution import Attribution
from rangesvc.trace.export import _splice
from rangesvc.trace.export._added_events import Event, Layout, added_events
from rangesvc.trace.export._chrome_export import ChromeExport
from rangesvc.trace.export._event_labels import ADDED_KEYS, MATCH, EventLabels, LabelKey, earlier_keys
from rangesvc.trace.export._perfetto import Clock
from rangesvc.trace.export._survey import HOME, EventHead, Survey
from rangesvc.trace.readers.json import JsonStream

_SEPARATOR = b",\n"
_EVENTS_AT_ONCE = 4096

_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode_heads = msgspec.json.Decoder(list[EventHead]).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass
class Outcome:
    labelled: int = 0
    #: GPU events whose `args` is not an object, and so cannot take a label.
    refused: int = 0
    #: Slices that Perfetto drops from the output, and those that untangling saved from that.
    tangled: int = 0
    untangled: int = 0


class _Batch(NamedTuple):
    first: int
    texts: list[Any]  # each event's bytes
    heads: list[EventHead]


def _batch(first: int, texts: list[Any], joined: bytes) -> _Batch:
    try:
        return _Batch(first, texts, _decode_heads(b"".join((b"[", joined, b"]"))))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Batch(first, texts, [_odd_head(bytes(text)) for text in texts])


def _odd_head(text: bytes) -> EventHead:
    """An entry that is not an event is passed over, and copied like any other."""
    try:
        return msgspec.json.decode(text, type=EventHead)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return EventHead()


def _encoded(events: Iterable[Event]) -> Iterator[list[bytes]]:
    texts = map(_encode, events)
    while some := list(islice(texts, _EVENTS_AT_ONCE)):
        yield some


class _JsonSource:
    def __init__(self, attribution: Attribution, progress: Callable[[int, int], None] | None) -> None:
        self._stream = JsonStream(attribution.timeline.path, progress)
        self.work_event = attribution.timeline.work.event
        self.clock: Clock | None = None

    def batches(self) -> Iterator[_Batch]:
        return (_batch(batch.first, batch.events, batch.data) for batch in self._stream.batches(msgspec.Raw))

    def frame(self) -> tuple[bytes, bytes]:
        return bytes(self._stream.head), bytes(self._stream.tail)


class _ExportedSource:
    def __init__(self, attribution: Attribution) -> None:
        self._export = ChromeExport(attribution.timeline)
        self.work_event = np.arange(len(attribution.timeline.work))
        self.clock: Clock | None = self._export.clock

    def batches(self) -> Iterator[_Batch]:
        for number, texts in enumerate(_encoded(self._export.events())):
            yield _batch(number * _EVENTS_AT_ONCE, texts, b",".join(texts))

    def frame(self) -> tuple[bytes, bytes]:
        return _encode(self._export.top_level())[:-1] + b',"traceEvents":[', b"]}\n"


class Writer:
    def __init__(self, attribution: Attribution, progress: Callable[[int, int], None] | None = None) -> None:
        timeline = attribution.timeline
        self._attribution = attribution
        self._source = (
            _JsonSource(attribution, progress) if timeline.is_json else _ExportedSource(attribution)
        )
        self._clock = self._source.clock
        self._labels = EventLabels(attribution)
        self._survey = Survey(timeline)
        self._rows_in_file_order = np.argsort(self._source.work_event, kind="stable")
        self._positions = self._source.work_event[self._rows_in_file_order]
        self._outcome = Outcome()

    def write(self, write: Callable[[bytes], object], *, untangle: bool = False) -> Outcome:
        started = False
        for texts in filter(None, self._events(untangle)):
            write(_SEPARATOR if started else self._source.frame()[0] + b"\n")
            write(_SEPARATOR.join(texts))
            started = True
        head, tail = self._source.frame()
        write(b"\n" + tail if started else head + tail)
        return self._outcome

    def _events(self, untangle: bool) -> Iterator[list[Any]]:
        layout = None
        if untangle:  # what must move is known only once the whole file has been seen
            for batch in self._source.batches():
                self._look_at(batch)
                self._survey.add_python_calls(batch.first, batch.heads)
            layout = Layout(self._survey)
            before = layout.count_lost()
            layout.untangle()
            self._outcome.untangled = before - layout.count_lost()
        for batch in self._source.batches():
            if layout is None:
                self._look_at(batch)
            self._label(batch)
            yield _rearranged(batch, layout)
        layout = layout or Layout(self._survey)
        self._outcome.tangled = layout.count_lost()
        yield from _encoded(added_events(self._attribution, self._survey, layout, self._clock or Clock()))

    def _work_in(self, batch: _Batch) -> tuple[Any, list[int]]:
        """The rows of work in a batch, and where in the batch each is."""
        low, high = np.searchsorted(self._positions, (batch.first, batch.first + len(batch.texts)))
        return self._rows_in_file_order[low:high], (self._positions[low:high] - batch.first).tolist()

    def _look_at(self, batch: _Batch) -> None:
        self._survey.add_events(batch.first, batch.heads)
        rows, indices = self._work_in(batch)
        for row, index in zip(rows.tolist(), indices, strict=True):
            head = batch.heads[index]
            self._survey.add_work(row, head)
            if self._clock is None and head.ts and float(head.ts) > 0:
                text = _splice.get_value(bytes(batch.texts[index]), "ts") or b"0"
                self._clock = Clock.from_sample(
                    text.decode(), self._attribution.timeline.work.start.item(row)
                )

    def _label(self, batch: _Batch) -> None:
        rows, indices = self._work_in(batch)
        for key, index in zip(self._labels.keys(rows), indices, strict=True):
            old = bytes(batch.heads[index].args)
            args = b"{}" if old in (b"", b"null") else old
            if not args.startswith(b"{"):
                self._outcome.refused += 1
            elif (new := self._relabelled(args, key)) != args:
                batch.texts[index] = _splice.replace_value(bytes(batch.texts[index]), "args", old, new)

    def _relabelled(self, args: bytes, key: LabelKey) -> bytes:
        try:
            own = _decode_members(args)
        except (msgspec.DecodeError, UnicodeDecodeError):
            own = _decode_members(args.decode(errors="replace"))
        if MATCH in own or ADDED_KEYS in own:
            earlier = earlier_keys({name: _marker(name, value) for name, value in own.items()})
            args = _splice.remove_members(args, earlier) if earlier else args
            own = {name: value for name, value in own.items() if name not in earlier}
        added = self._labels.additions(key, own)
        self._outcome.labelled += bool(added)
        return _splice.append_members(args, _encode(added)[1:-1])


def _marker(name: str, value: msgspec.Raw) -> Any:
    return msgspec.json.decode(value) if name in (MATCH, ADDED_KEYS) else None


def _rearranged(batch: _Batch, layout: Layout | None) -> list[Any]:
    """The batch without what an earlier run added or moved, and with this run's moves."""
    texts, heads = batch.texts, batch.heads
    if layout is None and not any(head.rangesvc_added or head.rangesvc_tid is not None for head in heads):
        return texts
    for index in [index for index, head in enumerate(heads) if head.rangesvc_tid is not None]:
        text = bytes(texts[index])
        home = _splice.get_value(text, HOME) or b"0"
        texts[index] = _splice.set_value(_splice.remove_members(text, [HOME]), "tid", home)
    for index, head in enumerate(heads if layout else ()):
        if layout and (tid := layout.new_tid(batch.first + index, head)) is not None:
            text = bytes(texts[index])
            text = _splice.set_value(text, HOME, _splice.get_value(text, "tid") or b"0")
            texts[index] = _splice.set_value(text, "tid", b"%d" % tid)
    return [text for text, head in zip(texts, heads, strict=True) if not head.rangesvc_added]
