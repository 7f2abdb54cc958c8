"""Decompresses a gzip file that may be cut short, as a killed job leaves it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from isal import isal_zlib

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_READ_BYTES = 1 << 16


def unpacked(
    file: BinaryIO, name: str, skipped: Counter[str], piece_bytes: int, error_type: type[Exception]
) -> Iterator[bytes]:
    """The content of a seekable file, gzipped or not. Damaged data raises `error_type`."""
    file.seek(0)
    is_gzip = file.read(2) == _GZIP_MAGIC
    file.seek(0)
    try:
        yield from (
            _inflate(file, skipped, piece_bytes) if is_gzip else iter(lambda: file.read(piece_bytes), b"")
        )
    except isal_zlib.error as error:  # type: ignore[misc]
        raise error_type(f"{name}: damaged gzip data ({error})") from None


def _inflate(file: BinaryIO, skipped: Counter[str], piece_bytes: int) -> Iterator[bytes]:
    """Unlike `gzip.open`, this gives all the text that comes before a cut."""
    data = file.read(_READ_BYTES)
    while data.startswith(_GZIP_MAGIC):
        member = isal_zlib.decompressobj(_GZIP_WINDOW)
        while not member.eof:
            piece = member.decompress(data, piece_bytes)
            if not (piece or data or member.eof):
                skipped["gzip data cut short"] += 1
                return
            yield piece
            data = member.unused_data if member.eof else member.unconsumed_tail
            if len(data) < len(_GZIP_MAGIC):
                data += file.read(_READ_BYTES)
    if data.strip(b"\0"):
        skipped["bytes after the end of the gzip data"] += 1
