"""`rangesvc report`: one HTML file that shows a whole job."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from rangesvc.cli._messages import UsageError
from rangesvc.cli._output import atomic_writer, check_output
from rangesvc.cli._traces import Console, add_blacklist_option, add_job_options, read_options
from rangesvc.render import printable
from rangesvc.trace import Summary, advise_on_job, summarise_and_explain

MOST_KERNELS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traces", nargs="+", metavar="TRACE", help="traces, folders of them or globs")
    add("-o", "--output", default="report.html", metavar="OUT", help="default: report.html")
    add("--title", help="the page's heading (default: the first TRACE)")
    add_job_options(parser)
    add_blacklist_option(parser)


def execute(options: argparse.Namespace) -> int:
    if find_spec("plotly") is None:
        raise UsageError("report needs Plotly: pip install 'rangesvc[report]'")
    from rangesvc.render.html import advice_section, render_report

    output, console = Path(options.output), Console()
    _protect([*options.traces, options.graphs or ""], output)
    try:
        with atomic_writer(output) as write:  # first, so that a bad folder is refused before the long read
            summary, explanation = summarise_and_explain(
                options.traces, read_options(options), MOST_KERNELS, console
            )
            _protect(_files_read(summary, options.graphs or ""), output)
            advice, origin = advise_on_job(
                summary, options.traces, options.blacklist, options.modules, console, options.step
            )
            title = options.title or _title(options.traces)
            write(render_report(summary, explanation, title, [advice_section(advice, origin)]))
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror or error}") from error
    print(printable(str(output)))
    return 0


def _files_read(summary: Summary, graphs: str) -> list[str]:
    return [
        *(source.path for source in summary.sources),
        *(failure.path for failure in summary.failed),
        *(graphs.replace("{rank}", str(source.rank)) for source in summary.sources),
    ]


def _protect(inputs: Iterable[str], output: Path) -> None:
    for path in filter(os.path.exists, inputs):
        check_output(Path(path), output)


def _title(traces: list[str]) -> str:
    name = os.path.basename(os.path.abspath(traces[0]))
    return name + (f" and {len(traces) - 1:,} more" if len(traces) > 1 else "")
