"""Chooses among the readers for vendors' own tools, by content."""

from __future__ import annotations

import zlib
from os import PathLike
from pathlib import Path
from typing import Any, cast

from isal import isal_zlib

from rangesvc.trace.model import Timeline, TraceError
from rangesvc.trace.readers import ascend, nsys, rocpd, rocprof_csv, rocprof_v1
from rangesvc.trace.readers._assembly import Assembly
from rangesvc.trace.readers._database import SQLITE_MAGIC, open_database, open_unpacked
from rangesvc.trace.readers.json import JsonStream, Progress

_HEAD_BYTES = 4096
# isal's stubs give its error class as an instance.
_READ_ERRORS = (OSError, EOFError, zlib.error, cast("type[Exception]", isal_zlib.error))
# rocprofv3 writes to FOLDER/HOST/, and launchers add a level for each rank.
_FOLDER_PATTERNS = ("*", "*/*", "*/*/*")


def read_non_json(path: str | PathLike[str], progress: Progress | None = None) -> Timeline | None:
    """Read a database, an Nsight Systems report, a CSV file or a folder. Return None for anything else."""
    timeline = _read(Path(path))
    if timeline is not None and progress is not None:
        size = Path(path).stat().st_size
        progress(size, size)
    return timeline


def _read(path: Path) -> Timeline | None:
    try:
        if path.is_dir():
            return _read_folder(path)
        head = first_bytes(path)
        if head.startswith(SQLITE_MAGIC):
            return _read_database(path)
        if head.startswith(nsys.REPORT_MAGIC):
            return nsys.read_report(path)
        is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
        return rocprof_csv.read_file(path) if not is_json and rocprof_csv.is_csv(head) else None
    except _READ_ERRORS as error:
        name = getattr(error, "filename", None) or path
        raise TraceError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def read_other_json(stream: JsonStream, first_events: list[dict[str, Any]]) -> Timeline | None:
    """Read a trace from rocprof v1 or an Ascend tool. Return None for another producer's."""
    own = [event for event in first_events if isinstance(event, dict) and event.get("cat") != "rangesvc"]
    if rocprof_v1.recognises(own):
        return rocprof_v1.read(stream)
    return ascend.read(stream) if ascend.recognises(own) else None


def first_bytes(path: Path) -> bytes:
    """The first bytes, or none if they cannot be had: the JSON reader says why, or mends the file."""
    try:
        if not path.is_file():  # what is read from a pipe is gone
            return b""
        with open_unpacked(path) as file:
            return file.read(_HEAD_BYTES)
    except _READ_ERRORS:
        return b""


def _read_database(path: Path) -> Timeline:
    with open_database(path) as database:
        if nsys.recognises(database):
            return nsys.read(database, path)
        if rocpd.recognises(database):
            out = Assembly()
            rocpd.add(out, database, path)
            return out.timeline(path, rocpd.PRODUCER)
    raise TraceError(f"{path}: this SQLite database is neither an Nsight Systems export nor from rocprofv3")


def _read_folder(folder: Path) -> Timeline:
    paths = sorted(path for pattern in _FOLDER_PATTERNS for path in folder.glob(pattern))
    if tables := rocprof_csv.traces_among(paths):
        return rocprof_csv.read_folder(folder, tables)
    out, found = Assembly(), False
    for path in paths:
        if path.name.endswith((".db", ".db.gz")) and first_bytes(path).startswith(SQLITE_MAGIC):
            with open_database(path) as database:
                if rocpd.recognises(database):
                    rocpd.add(out, database, path)
                    found = True
    if not found:
        raise TraceError(
            f"{folder}: this folder has no rocprofv3 CSV files or databases; name the trace itself"
        )
    return out.timeline(folder, rocpd.PRODUCER)
