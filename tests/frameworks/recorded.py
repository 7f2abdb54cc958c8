"""Runs a program with the recorder on, and summarises what it wrote."""

import json


def rows_of(run_python, path):
    """The summary's rows, by path."""
    summary = run_python(f"from rangesvc.cli import main; main(['summary', '--json', {str(path)!r}])")
    return {"/".join(row["path"]): row for row in json.loads(summary.stdout)["ranges"]}


def record(run_python, tmp_path, program):
    path = tmp_path / "ranges.json"
    assert run_python(program, env={"RANGE_OUTPUT": str(path)}).stderr == ""
    return rows_of(run_python, path)


def counts(rows):
    return {path: row["count"] for path, row in rows.items()}
