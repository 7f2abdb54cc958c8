"""`rangesvc report`: one HTML file that shows a whole job."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rangesvc.cli._messages import UsageError
from rangesvc.cli._output import atomic_writer, check_output
from rangesvc.cli._traces import add_job_options, load_summary, show_progress
from rangesvc.cli.advise import add_blacklist_option, advise_and_warn
from rangesvc.render import printable
from rangesvc.trace.advice import VERDICTS
from rangesvc.trace.job import Reader, find_files, own_format
from rangesvc.trace.model import TraceError
from rangesvc.trace.summary import TOP_KERNELS, Summary, json_name

if TYPE_CHECKING:
    from rangesvc.render.html import Section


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
    from rangesvc.render.html import render_report

    output = Path(options.output)
    _protect([*options.traces, options.graphs or ""], output)
    try:
        with atomic_writer(output) as write:  # first, so that a bad folder is refused before the long read
            summary = load_summary(options.traces, options, TOP_KERNELS)
            _protect(_files_read(summary, options.graphs or ""), output)
            write(render_report(summary, options.title or _title(options.traces), _advice(summary, options)))
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror or error}") from error
    print(printable(str(output)))
    return 0


def _advice(summary: Summary, options: argparse.Namespace) -> list[Section]:
    """Advice on the lowest rank that has a trace. A saved summary keeps no launches, so it gives none."""
    from rangesvc.render.html import advice_section

    given = {json_name(path): path for path in find_files(options.traces).traces}
    sources = [
        each for each in summary.sources if each.path in given and own_format(given[each.path]) != "summary"
    ]
    if not sources:
        return [advice_section(None, "Advice needs a trace: a saved summary keeps no launches.")]
    if not summary.gpu.events:
        return [advice_section(None, VERDICTS["no_kernels"])]
    source = min(sources, key=lambda each: each.job_rank)
    try:
        with show_progress("advising on", source.path) as progress:
            attribution = Reader(modules=options.modules).attribute(given[source.path], progress)
        advice = advise_and_warn(attribution, options.blacklist)
    except TraceError as error:  # with --scheduler, only the workers may be able to read it
        return [advice_section(None, f"No advice: {error}")]
    rank = f"rank {source.job_rank} alone, " * (len(summary.sources) > 1)
    return [advice_section(advice, f"From {rank}{source.path}.")]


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
