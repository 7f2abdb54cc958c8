"""The text of a JSON file, gzipped or not, a piece at a time."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import BinaryIO

from rangesvc._util import unpacked
from rangesvc.trace.model import TraceError

Progress = Callable[[int, int], None]

MAX_FILE_BYTES = 32 << 30
#: Small enough that a piece and its decoded events stay in the processor's cache.
PIECE_BYTES = 1 << 20

_ENOUGH_TO_FORECAST = 256 << 20


def pieces(file: BinaryIO, name: str, skipped: Counter[str], progress: Progress | None) -> Iterator[bytes]:
    stored = file.seek(0, os.SEEK_END)
    size = 0
    for piece in unpacked(file, name, skipped, PIECE_BYTES, TraceError):
        size += len(piece)
        # Going by the ratio so far refuses a huge gzip without inflating it up to the limit.
        expected = size * stored // file.tell() if size > _ENOUGH_TO_FORECAST else stored
        if max(size, expected) > MAX_FILE_BYTES:
            raise TraceError(f"{name}: over the limit of {MAX_FILE_BYTES >> 30} GiB, decompressed")
        if progress:
            progress(min(file.tell(), stored), stored)
        yield piece
