"""rocprofv3's rocpd databases, through their documented views."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from rangesvc.trace.model import NONE, Timeline, TraceError, WorkKind
from rangesvc.trace.readers._builder import Builder
from rangesvc.trace.readers._database import SQLITE_MAGIC, Database, open_database
from rangesvc.trace.readers._format import Format, TraceFile
from rangesvc.trace.readers._rocprofv3 import Process, files_under, is_results_file, kernel_kind, stream_name
from rangesvc.trace.readers._tidy import tidy
from rangesvc.trace.readers._unpack import first_bytes

_ENDINGS = (".db", ".db.gz")


class _Extdata(msgspec.Struct):
    message: str | None = None


def _read(file: TraceFile) -> Timeline:
    out = Builder()
    if file.database is None:
        _add_folder(out, file.path)
    elif _is_rocpd(file.database):
        _add(out, file.database, file.path)
    else:
        raise TraceError(
            f"{file.path}: this SQLite database is neither an Nsight Systems export nor from rocprofv3"
        )
    return tidy(out.timeline(file.path, "rocprofv3 (rocpd)"))


#: It takes any folder or database that no earlier reader did, to say what is wrong with it.
FORMAT = Format(
    recognises=lambda file: file.is_folder or file.database is not None,
    read=_read,
    suffixes=(".db",),
    is_part=lambda path: is_results_file(path) and path.lower().endswith(_ENDINGS),
    repeats_parts=is_results_file,
)


def _add_folder(out: Builder, folder: Path) -> None:
    found = False
    for path in files_under(folder):
        if path.name.endswith(_ENDINGS) and first_bytes(path).startswith(SQLITE_MAGIC):
            with open_database(path) as database:
                if _is_rocpd(database):
                    _add(out, database, path)
                    found = True
    if not found:
        raise TraceError(
            f"{folder}: this folder has no rocprofv3 CSV files or databases; name the trace itself"
        )


def _is_rocpd(database: Database) -> bool:
    views = {"regions", "kernels", "memory_copies"} & database.tables
    return any(database.first_of(view, "stack_id") != "NULL" for view in views)


def _add(out: Builder, database: Database, file: Path) -> None:
    """Launches are joined on `stack_id`: `corr_id` is the user's own external id."""
    hosts = {guid: str(host) for guid, host in database.select("processes", "guid", "hostname") if host}

    @cache
    def process(guid: str, pid: int) -> Process:
        return Process(out, (file, guid, pid), pid, file, hosts.get(guid))

    def select(view: str, *columns: str) -> Iterator[tuple[Process, int, Any]]:
        where = "start IS NOT NULL AND [end] IS NOT NULL"
        rows = database.select(view, "guid", "pid", *columns, default=NONE, where=where)
        return ((process(row[0], row[1]), row[1], row[2:]) for row in rows)

    regions = select("regions", "tid", "start", "end", "stack_id", "category", "name", "extdata")
    for owner, pid, (tid, start, end, stack_id, category, name, extdata) in regions:
        if not str(category).upper().startswith(("MARKER", "ROCM_MARKER")):
            owner.add_call(str(name), pid, tid, start, end, stack_id)
        elif "CONTROL" not in category and "NAME" not in category:
            owner.add_marker(str(name), _message(extdata) or str(name), pid, tid, start, end)

    shared = ("start", "end", "stack_id", "name", "stream_id", "queue_id")
    for owner, _, (start, end, stack_id, name, stream, queue, device) in select(
        "kernels", *shared, "agent_abs_index"
    ):
        place = (device, stream_name(stream, queue))
        owner.add_work(kernel_kind(str(name)), str(name), place, start, end, stack_id)
    for owner, _, (start, end, stack_id, name, stream, queue, source, target) in select(
        "memory_copies", *shared, "src_agent_abs_index", "dst_agent_abs_index"
    ):
        place = (source if "DEVICE_TO" in str(name) else target, stream_name(stream, queue))
        owner.add_work(WorkKind.COPY, str(name), place, start, end, stack_id)

    names = {(pid, tid): name for pid, tid, name in database.select("threads", "pid", "tid", "name")}
    for thread in out.threads:
        thread.name = thread.name or names.get((thread.pid, thread.tid))


def _message(extdata: object) -> str | None:
    try:
        return msgspec.json.decode(str(extdata), type=_Extdata).message
    except msgspec.DecodeError:
        return None
