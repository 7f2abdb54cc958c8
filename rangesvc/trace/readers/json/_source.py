"""The text of a JSON file, gzipped or not, a piece at a time."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import BinaryIO

from isal import isal_zlib

from rangesvc.trace.model import TraceError

Progress = Callable[[int, int], None]

MAX_FILE_BYTES = 32 << 30
#: Small enough that a piece and its decoded events stay in the processor's cache.
PIECE_BYTES = 1 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_GZIP_READ_BYTES = 1 << 16
_ENOUGH_TO_FORECAST = 256 << 20


def pieces(file: BinaryIO, name: str, skipped: Counter[str], progress: Progress | None) -> Iterator[bytes]:
    stored = file.seek(0, os.SEEK_END)
    file.seek(0)
    is_gzip = file.read(2) == _GZIP_MAGIC
    file.seek(0)
    size = 0
    for piece in _inflate(file, name, skipped) if is_gzip else iter(lambda: file.read(PIECE_BYTES), b""):
        size += len(piece)
        # Going by the ratio so far refuses a huge gzip without inflating it up to the limit.
        expected = size * stored // file.tell() if size > _ENOUGH_TO_FORECAST else stored
        if max(size, expected) > MAX_FILE_BYTES:
            raise TraceError(f"{name}: over the limit of {MAX_FILE_BYTES >> 30} GiB, decompressed")
        if progress:
            progress(min(file.tell(), stored), stored)
        yield piece


def _inflate(file: BinaryIO, name: str, skipped: Counter[str]) -> Iterator[bytes]:
    """Unlike `gzip.open`, this gives all the text that comes before a cut."""
    data = file.read(_GZIP_READ_BYTES)
    while data.startswith(_GZIP_MAGIC):
        member = isal_zlib.decompressobj(_GZIP_WINDOW)
        while not member.eof:
            try:
                piece = member.decompress(data, PIECE_BYTES)
            except isal_zlib.error as error:  # type: ignore[misc]
                raise TraceError(f"{name}: damaged gzip data ({error})") from None
            if not (piece or data or member.eof):
                skipped["gzip data cut short"] += 1
                return
            yield piece
            data = member.unused_data if member.eof else member.unconsumed_tail
            if len(data) < len(_GZIP_MAGIC):
                data += file.read(_GZIP_READ_BYTES)
    if data.strip(b"\0"):
        skipped["bytes after the end of the gzip data"] += 1
