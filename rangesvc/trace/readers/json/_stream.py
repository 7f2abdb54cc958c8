"""The events of a Chrome trace file in batches, in bounded memory, whatever state the file is in."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import msgspec

from rangesvc.trace.model import TraceError
from rangesvc.trace.readers.json import _source as _json_source
from rangesvc.trace.readers.json._mend import EVENT_KEY, is_beginning, is_utf8, is_valid, mend
from rangesvc.trace.readers.json._source import Progress

MAX_EVENT_BYTES = 64 << 20
MAX_TOP_LEVEL_BYTES = 256 << 20

#: How a recording begins if it lost its header to logrotate.
EMPTIED_RECORDING = b',\n{"ph":"'

CUT_EVENT = "events cut off by the end of the file"
MENDED_EVENT = "events with invalid JSON text, mended"
MENDED_TOP_LEVEL = "top-level keys with invalid JSON text, mended"
BROKEN_EVENT = "events with invalid JSON text, left out"

#: How much text must follow a fault before it is taken for damage rather than the end of the buffer.
_LOOKAHEAD = 1 << 16
#: How many places are tried as the end of something that is damaged.
_TRIES = 32

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BOUNDARY = re.compile(rb'\}\s*(,)\s*\{\s*("\w*")?')
_FIRST_KEY = re.compile(rb'\s*\{\s*("\w*")')
_GAP = re.compile(r"[ \t\r\n,]*")
_EVENT_END = re.compile(r"\}(?=\s*(?:,\s*)?(?:[{\]]|\Z))")
_EVENT_START = re.compile(rf"[,\n][ \t]*(?=\{{\s*{EVENT_KEY})")
_ARRAY_END = re.compile(r'\](?=\s*(?:\Z|\}\s*\Z|,\s*"))')
_RAW_EVENTS = msgspec.json.Decoder(list[msgspec.Raw])
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len)


@dataclass
class Batch:
    events: list[Any]  # None for one that does not fit the type
    first: int  # the ordinal of the first event
    data: bytes  # valid JSON once it is put in brackets


class JsonStream:
    """`head`, the batches' `data` joined by commas, and `tail` make up the file, as valid JSON."""

    def __init__(self, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
        self.path = os.fspath(path)
        self.progress = progress
        self.head = b""
        self.tail = b""
        self.top_level: dict[str, Any] = {}
        self.skipped: Counter[str] = Counter()
        self._data: bytes | None = None

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> JsonStream:
        stream = cls(name)
        stream._data = data
        return stream

    def batches(self, event_type: Any) -> Iterator[Batch]:
        """Reads the file from its start. No batch is empty."""
        try:
            with self._open() as file:
                reading = _Pass(file, self.path, event_type, self.progress)
                self.head = reading.head()
                yield from reading.batches()
                self.tail = reading.tail(self.head)
                self.top_level = _top_level(self.head + self.tail)
                self.skipped = reading.skipped
        except OSError as error:
            raise TraceError(f"{self.path}: {error.strerror or error}") from None
        except RecursionError:
            raise TraceError(f"{self.path}: JSON nested past the limit of Python's recursion") from None

    def _open(self) -> BinaryIO:
        return open(self.path, "rb") if self._data is None else io.BytesIO(self._data)


class _Pass:
    """One reading of a file. The buffer always begins between two events."""

    def __init__(self, file: BinaryIO, name: str, event_type: Any, progress: Progress | None) -> None:
        self.skipped: Counter[str] = Counter()
        self._name = name
        self._pieces = _json_source.pieces(file, name, self.skipped, progress)
        self._buffer = b""
        self._at_end = False
        self._decode_all = msgspec.json.Decoder(list[event_type]).decode
        self._decode_one = msgspec.json.Decoder(event_type).decode

    def head(self) -> bytes:
        self._read_more(MAX_TOP_LEVEL_BYTES, "the text before the events")
        self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
        while not (found := self._find_head()):
            if self._at_end:
                cause = 'not a trace: it has no "traceEvents" array'
                raise TraceError(f"{self._name}: {cause if self._buffer.strip() else 'the file is empty'}")
            self._read_more(MAX_TOP_LEVEL_BYTES, "the text before the events")
        head, end = found
        self._buffer = self._buffer[end:]
        return head

    def batches(self) -> Iterator[Batch]:
        first, finished = 0, False
        while not finished:
            self._read_more(MAX_EVENT_BYTES, "one event")
            batch = self._guessed_batch(first)
            if batch is None:
                walk = _Walk(self._buffer, self._at_end, self.skipped)
                data = walk.events()
                self._buffer, finished = self._buffer[walk.position :], walk.finished
                batch = Batch(self._decode(data), first, data)
            if batch.events:
                first += len(batch.events)
                yield batch

    def tail(self, head: bytes) -> bytes:
        while not self._at_end:
            self._read_more(MAX_TOP_LEVEL_BYTES, "the text after the events")
        opening, closing = (b"[", b"]") if head.lstrip() == b"[" else (b'{"":[', b"]}")
        tail = self._buffer
        if is_valid(opening + tail):
            return tail
        if not tail and closing == b"]":
            self.skipped["missing ] at the end of the file, supplied"] += 1
            return closing
        if mended := mend((opening + tail).decode("latin-1")):
            self.skipped[MENDED_TOP_LEVEL] += 1
            return mended[len(opening) :]
        self.skipped["end of the file cut short or invalid"] += 1
        ends = [match.start() for match in islice(re.finditer(rb"[,}]|\Z", tail), _TRIES * 8)]
        kept = (tail[:end] + b"}" for end in reversed(ends))
        return next((text for text in kept if is_valid(opening + text)), closing)

    def _find_head(self) -> tuple[bytes, int] | None:
        start = self._buffer.lstrip()[:1]
        if start == b"[":
            end = self._buffer.index(b"[") + 1
            return self._buffer[:end], end
        if self._buffer.startswith(EMPTIED_RECORDING):
            self.skipped["missing beginning of the file, which was emptied during the recording"] += 1
            return b"[", 1
        if start not in b"{":
            raise TraceError(f"{self._name}: not a trace: neither UTF-8 JSON nor another known format")
        for match in islice(_EVENTS_KEY.finditer(self._buffer), _TRIES):
            head = self._buffer[: match.end()]
            if is_valid(head + b"]}"):
                return head, match.end()
            # A sound beginning that `]}` does not close has the key at a deeper level.
            if not is_beginning(head) and (mended := mend(head.decode("latin-1") + "]}")):
                self.skipped[MENDED_TOP_LEVEL] += 1
                return mended[:-2], match.end()
        return None

    def _read_more(self, limit: int, what: str) -> None:
        """Doubles a buffer that is already large, so that one long value costs linear time."""
        size = len(self._buffer)
        if size > limit:
            raise TraceError(f"{self._name}: {what} is over the limit of {limit >> 20} MiB")
        parts, wanted = [self._buffer], min(max(2 * size, _json_source.PIECE_BYTES), limit + 1)
        for piece in self._pieces:
            parts.append(piece)
            size += len(piece)
            if size >= wanted:
                break
        else:
            self._at_end = True
        self._buffer = b"".join(parts)

    def _guessed_batch(self, first: int) -> Batch | None:
        """A wrong guess ends inside a string or a bracket, so it cannot decode."""
        comma = _last_boundary(self._buffer)
        if comma is None or not is_utf8(data := self._buffer[:comma]):
            return None
        try:
            events = self._decode(data)
        except msgspec.DecodeError:
            return None
        self._buffer = self._buffer[comma + 1 :]
        return Batch(events, first, data)

    def _decode(self, data: bytes) -> list[Any]:
        array = b"".join((b"[", data, b"]"))
        try:
            events: list[Any] = self._decode_all(array)
        except msgspec.ValidationError:
            events = [self._fitting(event) for event in _RAW_EVENTS.decode(array)]
        return events

    def _fitting(self, event: msgspec.Raw) -> Any:
        try:
            return self._decode_one(event)
        except msgspec.ValidationError:
            return None


def _last_boundary(buffer: bytes) -> int | None:
    """A comma near the end that seems to part two events; best, before one that opens like the first."""
    first_key = _FIRST_KEY.match(buffer)
    for window in (_LOOKAHEAD >> 4, _LOOKAHEAD):
        matches = list(_BOUNDARY.finditer(buffer, max(len(buffer) - window, 0)))
        if alike := [match for match in matches if first_key and match[2] == first_key[1]]:
            return alike[-1].start(1)
    return matches[-1].start(1) if matches else None


class _Walk:
    """Goes through a buffer one event at a time: for the array's end, for damage, and after a wrong guess."""

    def __init__(self, buffer: bytes, at_end: bool, skipped: Counter[str]) -> None:
        self.position = 0
        self.finished = False
        self._buffer = buffer
        self._text = buffer.decode("latin-1")
        self._at_end = at_end
        self._skipped = skipped

    def events(self) -> bytes:
        events: list[bytes] = []
        while True:
            start = _GAP.match(self._text, self.position).end()  # type: ignore[union-attr]
            space = self._buffer[self.position : start].rpartition(b",")[2]
            if self._text.startswith("]", start) or (start == len(self._text) and self._at_end):
                self.position, self.finished = start, True
                return b",".join(events) + space
            found = self._event_at(start)
            if found is None:
                return b",".join(events)
            event, self.position = found
            if event:
                events.append(space + event)

    def _event_at(self, start: int) -> tuple[bytes, int] | None:
        """The event, empty if it is lost, and its end. None if it takes more text to tell."""
        try:
            end = _SCANNER.raw_decode(self._text, start)[1]
        except json.JSONDecodeError as error:
            end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
        else:
            if end < len(self._text) or self._at_end:
                event = self._buffer[start:end]
                if is_valid(event):
                    return event, end
        if not self._at_end and end + _LOOKAHEAD > len(self._text):
            return None
        return self._mended(start, end) or self._left_out(start, end)

    def _mended(self, start: int, fault: int) -> tuple[bytes, int] | None:
        for match in islice(_EVENT_END.finditer(self._text, max(start, fault - 1)), _TRIES):
            if event := mend(self._text[start : match.end()]):
                self._skipped[MENDED_EVENT] += 1
                return event, match.end()
        return None

    def _left_out(self, start: int, fault: int) -> tuple[bytes, int] | None:
        # An object that opens well before the fault is part of this event.
        starts = (match for match in _EVENT_START.finditer(self._text, start) if match.end() + 2 >= fault)
        if following := next(starts, None):
            self._skipped[BROKEN_EVENT] += 1
            return b"", following.start() + 1
        if not self._at_end:
            return None
        for match in islice(_ARRAY_END.finditer(self._text, fault), _TRIES):
            tail = self._buffer[match.start() :]
            closes = self._text[start : match.start()].rstrip().endswith("}")
            if closes and (is_valid(b"[" + tail) or is_valid(b'{"":[' + tail)):
                self._skipped[BROKEN_EVENT] += 1
                return b"", match.start()
        self._skipped[CUT_EVENT] += 1
        return b"", len(self._text)


def _top_level(text: bytes) -> dict[str, Any]:
    # Unlike msgspec, `json` takes a number of any size.
    document = json.loads(text)
    return {k: v for k, v in document.items() if k != "traceEvents"} if isinstance(document, dict) else {}
