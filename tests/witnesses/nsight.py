"""Runs a program under the real Nsight Systems and reads its export."""

import os
import sqlite3
from contextlib import closing

PUSHED, STARTED, MARK = 59, 60, 34
_DOMAIN_CREATED = 75
_EVENTS = f"""
    SELECT event.*, coalesce(event.text, strings.value) AS name,
           (SELECT text FROM NVTX_EVENTS WHERE eventType = {_DOMAIN_CREATED} AND domainId = event.domainId)
           AS domain
    FROM NVTX_EVENTS AS event LEFT JOIN StringIds AS strings ON strings.id = event.textId
    WHERE eventType IN ({PUSHED}, {STARTED}, {MARK}) ORDER BY start
"""


def command(nsys, *options, env=None):
    """The words to put before a program. A report stores the environment, so this passes little on."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    variables = [f"{name}={value}" for name, value in {**kept, **(env or {})}.items()]
    quiet = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none"]
    return ["env", "-i", *variables, nsys, "profile", *quiet, "--export=sqlite", "-o", "report", *options]


def query(folder, sql):
    """Rows from the export that `command` left in `folder`."""
    with closing(sqlite3.connect(f"file:{folder}/report.sqlite?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


def events(folder, kind=None):
    """Ranges and marks in order of time, each with its `name` and `domain`."""
    return [event for event in query(folder, _EVENTS) if kind in (None, event["eventType"])]


def paths(folder):
    """The path of every pushed range, as its times nest on its thread."""
    stacks, found = {}, []
    for event in events(folder, PUSHED):
        stack = stacks.setdefault(event["globalTid"], [])
        while stack and stack[-1]["end"] <= event["start"]:
            stack.pop()
        stack.append(event)
        found.append("/".join(outer["name"] for outer in stack))
    return found
