"""Writes stand-ins for vendors' databases, and says where their work went."""

import sqlite3
from contextlib import closing

from rangesvc.trace.attribution._attribute import attribute


def write_tables(path, **tables):
    """Each table is its columns' names, with spaces between, and its rows."""
    with closing(sqlite3.connect(path)) as database, database:
        for table, (columns, rows) in tables.items():
            names = [f"[{name}]" for name in columns.split()]
            database.execute(f"CREATE TABLE {table} ({', '.join(names)})")
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", rows)
    return path


def work_paths(timeline, **options):
    found = attribute(timeline, **options)
    return ["/".join(found.paths.names(path)) for path in found.work_path.tolist()]
