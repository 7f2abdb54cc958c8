"""Prints the explanation of a run's folder, and writes its report."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from rangesvc.cli._messages import tell
from rangesvc.cli._output import atomic_writer
from rangesvc.cli._traces import Console
from rangesvc.cli.profile._folder import shown
from rangesvc.cli.report import MOST_KERNELS
from rangesvc.render.text import print_explanation
from rangesvc.trace import advise_on_job, summarise_and_explain

_TOKEN = "decode"


class _ConsoleWithoutRepeats(Console):
    """The traces may be read twice."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def note(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            super().note(message)


def give(folder: Path, traces: list[str]) -> None:
    # Not the folder itself: the program may have written files of its own there.
    paths = [*traces, *map(str, folder.glob("graphs*.json.gz"))]
    console, step = _ConsoleWithoutRepeats(), None
    summary, explanation = summarise_and_explain(paths, {}, MOST_KERNELS, console)
    if not summary.steps and any(row.path[-1] == _TOKEN for row in summary.ranges):
        step = _TOKEN
        summary, explanation = summarise_and_explain(paths, {"step": step}, MOST_KERNELS, console)
    print_explanation(explanation)
    sys.stdout.flush()

    arguments = shown(folder) + (f" --step {step}" if step else "")
    tell(f"the traces are in {shown(folder)}. For every range: rangesvc summary {arguments}")
    report = folder / "report.html"
    if find_spec("plotly") is None:
        tell(
            f"for a report: pip install 'rangesvc[report]' && rangesvc report {arguments} -o {shown(report)}"
        )
        return
    from rangesvc.render.html import advice_section, render_report

    advice, origin = advise_on_job(summary, paths, [], False, console, step)
    with atomic_writer(report) as write:
        write(render_report(summary, explanation, os.path.basename(folder), [advice_section(advice, origin)]))
    tell(f"the report is {shown(report)}")
