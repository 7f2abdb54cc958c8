"""Gives each rank a file of its own, named for it. A vendor's tool knows only processes."""

from __future__ import annotations

import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from rangesvc._profile import LOGS, Log
from rangesvc.cli._messages import UsageError
from rangesvc.cli.profile._tools import Tool

_PID_OF = "(({} >> 24) & 0xFFFFFF)"
_WINDOW_START = f"""
    SELECT min(start) FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId
    WHERE coalesce(text, value) = 'window' AND {_PID_OF.format("globalTid")} = ?
"""


def collect(tool: Tool, folder: Path, logs: list[Log]) -> None:
    """Sets the `trace` of each log that the tool has one for."""
    recorded = [log for log in logs if log.recorded]
    if tool.name == "nsys":
        _collect_nsys(tool, folder, recorded)
    elif tool.name == "rocprofv3":
        _collect_rocprofv3(folder, recorded)


def _free_name(folder: Path, log: Log, suffix: str) -> Path:
    path = folder / f"rank{log.rank or 0}{suffix}"
    return folder / f"rank{log.rank or 0}.{log.pid}{suffix}" if path.exists() else path


def _collect_rocprofv3(folder: Path, logs: list[Log]) -> None:
    written = folder / "rocprofv3"
    for log in logs:
        if (database := written / f"{log.pid}_results.db").exists():
            log.trace = str(database.rename(_free_name(folder, log, "_results.db")))
    if all(log.trace for log in logs):  # the rest are the launcher's and the workers', which never resumed
        for database in written.glob("*_results.db"):
            database.unlink()


def _collect_nsys(tool: Tool, folder: Path, logs: list[Log]) -> None:
    """There is a report for each time that the collection began. A process's last one has its window."""
    reports = sorted((folder / "nsys").glob("*.nsys-rep"), key=_number_in_name, reverse=True)
    for report in reports:
        if not logs:  # it holds only the step before the window
            report.unlink()
        elif waiting := [log for log in logs if not log.trace]:
            export = _export(tool, report, folder / LOGS / f"{report.stem}.sqlite")
            try:
                for log in waiting:
                    _extract(export, folder, log)
            except sqlite3.Error as error:
                raise UsageError(f"{report}: its export cannot be split by rank: {error}") from None


def _number_in_name(report: Path) -> int:
    return int(re.sub(r"\D", "", report.stem) or 0)


def _export(tool: Tool, report: Path, export: Path) -> Path:
    command = [tool.program, "export", "--type=sqlite", f"--output={export.name}", str(report)]
    done = subprocess.run(
        command, cwd=export.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0 or not export.exists():
        reason = " ".join((done.stderr.strip() or done.stdout).split())[-300:]
        raise UsageError(f"{report}: `nsys export` failed: {reason}")
    return export


def _extract(export: Path, folder: Path, log: Log) -> None:
    """Copy what is this process's or nobody's, less the GPU's work from the tool's warm-up."""
    with closing(sqlite3.connect(export)) as database:
        tables = dict(database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        if not {"NVTX_EVENTS", "StringIds"} <= tables.keys():
            return
        (start,) = database.execute(_WINDOW_START, (log.pid,)).fetchone()
        if start is None:
            return
        draft = export.with_name(f"{log.pid}.part")
        with closing(sqlite3.connect(draft)) as copy:
            copy.executescript(";".join(tables.values()))
        database.execute("ATTACH ? AS part", (str(draft),))
        for table in tables:
            columns = {row[1] for row in database.execute(f"PRAGMA main.table_info([{table}])")}
            conditions = [
                f"({column} IS NULL OR {_PID_OF.format(column)} = {log.pid})"
                for column in columns & {"globalTid", "globalPid"}
            ]
            if table.startswith("CUPTI_ACTIVITY_KIND_") and "end" in columns:
                conditions.append(f"[end] >= {start}")
            where = " AND ".join(conditions) or "1"
            database.execute(f"INSERT INTO part.[{table}] SELECT * FROM main.[{table}] WHERE {where}")
        database.commit()
    log.trace = str(draft.rename(_free_name(folder, log, ".sqlite")))
