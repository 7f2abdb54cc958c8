"""A reader who follows the tutorial sees what it shows, times aside. So for guides that need no extra."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import FENCED, ROOT

MEASURED = re.compile(r"[+-]?[\d.]+ ?(ns|us|ms|s)\b|[<+-]?[\d.]+%")
# A range that the tutorial leaves alone can still drift by more than its noise.
DRIFT = re.compile(r"\b(same|slower|faster)$")
# The clock decides which of the smaller ranges a headline names, and where it wraps.
HEADLINE = re.compile(r'^(A step takes [^"]*"[^"]*").*(\n  .*)*', re.MULTILINE)


def shape(output):
    """The lines with their indentation, names and counts, but not what the clock decides."""
    lines = []
    for line in HEADLINE.sub(r"\1", output).splitlines():
        indentation = line[: len(line) - len(line.lstrip())]
        lines.append(indentation + " ".join(DRIFT.sub("#", MEASURED.sub("#", line)).split()))
    # diff lists the cause first. The clock orders the ranges that merely contain it.
    failures = [line for line in lines if line.endswith("noise #)")]
    return [line for line in lines if line not in failures[1:]] + sorted(failures[1:])


def follow(page, folder):
    """Saves the page's files and runs its commands in order. Yields (command, shown, printed)."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "110",
    }
    for language, text in FENCED.findall(page.read_text()):
        if language == "python":
            (folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        if language != "console":
            continue
        for entry in re.split(r"^\$ (?!echo \$\?)", text, flags=re.MULTILINE)[1:]:
            command, _, shown = entry.partition("\n")
            shown, _, exit_code = shown.partition("$ echo $?\n")
            result = subprocess.run(
                command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
            )
            assert result.returncode == int(exit_code or 0), f"{command}\n{result.stdout}{result.stderr}"
            yield command, shown, result.stdout


@pytest.mark.parametrize(
    ("page", "last_command"),
    [
        ("tutorial.md", "rangesvc diff"),
        ("guides/testing.md", "python outer.py"),
        ("guides/write-a-backend.md", "python nap.py"),
    ],
)
def test_the_commands_print_what_the_page_shows(page, last_command, tmp_path):
    commands = list(follow(ROOT / "docs" / page, tmp_path))
    assert commands[-1][0].startswith(last_command)
    for command, shown, printed in commands:
        assert shape(printed) == shape(shown), command


def test_a_shape_ignores_times_but_not_names_counts_or_nesting():
    row = "  parse  10  207.83 ms  33%"
    assert shape(row) == shape("  parse  10     1.21 s  <.1%")
    for other in (row.replace("parse", "store"), row.replace("10", "11"), row.lstrip()):
        assert shape(row) != shape(other)
