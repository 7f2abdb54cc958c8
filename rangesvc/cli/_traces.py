"""What the commands that read traces have in common."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rangesvc.cli._console import printable, tell
from rangesvc.trace._attribution import Attribution, attribute
from rangesvc.trace._graph_labels import GraphLabels
from rangesvc.trace._label_sources import load_labels
from rangesvc.trace._merge import summarise_files
from rangesvc.trace._summary import Summary
from rangesvc.trace._timeline import TraceError
from rangesvc.trace.readers import read

_QUIET_SECONDS = 0.5
_LONGEST_NAME = 40
_CLEAR_LINE = "\r\x1b[K"


def add_range_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--modules", action="store_true", help="count nn.Module events as ranges")
    parser.add_argument("--ops", action="store_true", help="count operators as ranges")
    parser.add_argument(
        "--graphs",
        metavar="FILE",
        help="labels for graph replays: a RANGE_GRAPHS file, PyTorch's kernel annotations, "
        "or a trace of the capture or of an eager step; {rank} stands for each trace's rank",
    )


@contextmanager
def show_progress(verb: str, path: str) -> Iterator[Callable[[int, int], None] | None]:
    """Give a `progress(done, total)` that keeps one line on a terminal, once the work proves long."""
    if not sys.stderr.isatty():
        yield None
        return
    label = f"{verb} {printable(os.path.basename(path))[:_LONGEST_NAME]}"
    quiet_until = time.monotonic() + _QUIET_SECONDS

    def progress(done: int, total: int) -> None:
        if time.monotonic() > quiet_until:
            percent = min(100 * done // max(total, 1), 100)
            print(f"{_CLEAR_LINE}{label}: {percent}%", end="", file=sys.stderr, flush=True)

    try:
        yield progress
    finally:
        if time.monotonic() > quiet_until:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def graphs_path(options: argparse.Namespace, rank: int | None) -> str | None:
    """The file that `--graphs` names for a trace of this rank."""
    template: str | None = options.graphs
    if template is None or "{rank}" not in template:
        return template
    if rank is None:
        raise TraceError(f"{template}: the trace does not state its rank, so give the file's full name")
    return template.replace("{rank}", str(rank))


def _graph_labels(options: argparse.Namespace, rank: int | None) -> GraphLabels | None:
    """Loaded once for all the traces in a row that share the file."""
    path = graphs_path(options, rank)
    if path is not None and path != getattr(options, "graph_labels_path", None):
        options.graph_labels = load_labels(path, modules=options.modules, ops=options.ops)
        options.graph_labels_path = path
    return getattr(options, "graph_labels", None)


def load_attribution(path: str, options: argparse.Namespace) -> Attribution:
    """Read and attribute a trace, and warn of the records that were skipped or mended."""
    if "{rank}" not in (options.graphs or ""):
        _graph_labels(options, None)  # a bad file is refused before the long read
    with show_progress("reading", path) as progress:
        timeline = read(path, progress=progress)
        graphs = _graph_labels(options, timeline.rank)
        attribution = attribute(timeline, modules=options.modules, ops=options.ops, graphs=graphs)
    for cause, count in timeline.skipped.items():
        tell(f"{path}: {cause}: {count:,}")
    return attribution


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add_range_options(parser)
    parser.add_argument("--jobs", type=int, metavar="N")
    parser.add_argument("--scheduler", metavar="ADDRESS")


def load_summary(arguments: list[str], options: argparse.Namespace, kernels: int) -> Summary:
    return summarise_files(arguments, lambda path: load_attribution(path, options), kernels)
