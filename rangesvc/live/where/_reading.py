"""Reads what `rangesvc where --json` printed on other hosts."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from rangesvc._util.live import LiveError
from rangesvc.live.where._schema import Position

_LABEL = re.compile(rb"^ *(\d+): ?", re.M)
_SPACE = re.compile(r"\s*")
_NOT_OURS = "not the output of `rangesvc where --json`"


class _Header(msgspec.Struct):
    format: str
    version: int


class _Body(msgspec.Struct):
    processes: list[Position]


def read_positions(data: bytes, source: str) -> list[Position]:
    """`data` is one document or several, with or without the labels of `srun -l`."""
    positions = []
    try:
        documents = [document for stream in _streams(data) for document in _documents(stream)]
        if not documents:
            raise LiveError(f"{source}: it is empty")
        for document in documents:
            header = msgspec.json.decode(document, type=_Header)
            if header.format != "rangesvc.where":
                raise LiveError(f"{source}: {_NOT_OURS}")
            if header.version != 1:
                raise LiveError(f"{source}: version {header.version}, and this rangesvc reads version 1")
            positions += msgspec.json.decode(document, type=_Body).processes
    except LiveError:
        raise
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise LiveError(f"{source}: {_NOT_OURS}: {error}") from None
    return positions


def _streams(data: bytes) -> list[bytes]:
    """Each task's output. srun cuts a long line into pieces, labels each, and mixes them with others."""
    if not _LABEL.match(data):
        return [data]
    pieces = defaultdict(list)
    _, *parts = _LABEL.split(data)
    for label, piece in zip(parts[::2], parts[1::2], strict=True):
        pieces[label].append(piece.rstrip(b"\r\n"))
    return [b"".join(each) for each in pieces.values()]


def _documents(stream: bytes) -> Iterator[bytes]:
    lines = [line for line in stream.splitlines() if line.strip()]
    if all(map(_is_json, lines)):  # as we print them, and far quicker
        yield from lines
        return
    text, decoder, end = stream.decode().strip(), json.JSONDecoder(), 0
    while end < len(text):
        start = space.end() if (space := _SPACE.match(text, end)) else end
        _, end = decoder.raw_decode(text, start)
        yield text[start:end].encode()


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True
