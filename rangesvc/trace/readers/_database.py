"""Opens a profiler's SQLite database so that neither it nor its folder changes."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rangesvc.trace.model import NONE, Column, TraceError
from rangesvc.trace.readers._unpack import is_gzipped, unpack

SQLITE_MAGIC = b"SQLite format 3\0"


class Database:
    """Names that go into its SQL come from the readers, never from the file."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda text: text.decode(errors="replace")
        self.tables = {name for (name,) in self.rows("SELECT name FROM sqlite_master")}

    def rows(self, sql: str) -> Iterator[Any]:
        return self._connection.execute(sql)

    def first_of(self, table: str, *columns: str, default: object = "NULL") -> str:
        """SQL for the first of the columns that the table has, and that is not null."""
        present = {row[1].lower() for row in self.rows(f"PRAGMA table_info({table})")}
        found = [f"[{column}]" for column in columns if column.lower() in present]
        return f"coalesce({', '.join(found)}, {default})" if found else str(default)

    def select(self, table: str, *columns: str, default: object = "NULL", where: str = "1") -> Iterator[Any]:
        """Rows of a table that may be absent. A column is `a|b` where versions differ."""
        if table not in self.tables:
            return iter(())
        fields = ", ".join(self.first_of(table, *column.split("|"), default=default) for column in columns)
        return self.rows(f"SELECT {fields} FROM {table} WHERE {where}")

    def integers(self, table: str, *columns: str, where: str = "1") -> list[Column]:
        """Whole columns, with NONE for a value that is missing."""
        values = chain.from_iterable(self.select(table, *columns, default=NONE, where=where))
        return list(np.fromiter(values, dtype=np.int64).reshape(-1, len(columns)).T)


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with ExitStack() as stack:
        source, mode = path.resolve(), "mode=ro&immutable=1"
        log = Path(f"{source}-wal")
        has_log = log.is_file() and log.stat().st_size > 0
        if has_log or is_gzipped(path):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rangesvc-")))
            source = unpack(path, folder / "trace")
            if has_log:  # reading a write-ahead log writes an index beside it
                shutil.copyfile(log, folder / "trace-wal")
                mode = "mode=ro"
        try:
            connection = sqlite3.connect(f"{source.as_uri()}?{mode}", uri=True)
            yield Database(stack.enter_context(closing(connection)))
        except TraceError:
            raise
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise TraceError(f"{path}: the database is damaged or cut short ({error})") from error
