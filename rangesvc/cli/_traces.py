"""What the commands that read traces have in common."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from rangesvc.cli._messages import tell
from rangesvc.render import printable
from rangesvc.trace.attribution import Attribution
from rangesvc.trace.job import JobFiles, Part, Reader, Total, failure, find_files, find_graphs
from rangesvc.trace.model import TraceError
from rangesvc.trace.summary import Failure, Summary

_QUIET_SECONDS = 0.5
_LONGEST_NAME = 40
_CLEAR_LINE = "\r\x1b[K"


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return number


def add_range_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--modules", action="store_true", help="count nn.Module events as ranges")
    parser.add_argument("--ops", action="store_true", help="count operators as ranges")
    parser.add_argument(
        "--graphs",
        metavar="FILE",
        help="labels for graph replays: a RANGE_GRAPHS file, PyTorch's kernel annotations, "
        "or a trace of the capture or of an eager step; {rank} stands for each trace's rank, "
        "and a folder may hold every rank's file",
    )


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add_range_options(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=at_least(1), metavar="N", help="read N files at once (default: one for each core)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="read the files on this Dask cluster")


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


def find_traces(arguments: list[str]) -> JobFiles:
    files = find_files(arguments)
    if files.copies:
        more = f" and {len(files.copies) - 1:,} more" if len(files.copies) > 1 else ""
        tell(f"{files.copies[0]}{more}: not read separately, since another trace has the same events")
    return files


def make_reader(files: JobFiles, options: argparse.Namespace, kernels: int | None = None) -> Reader:
    graphs = find_graphs(options.graphs, files.graphs)
    reader = Reader(options.modules, options.ops, graphs, options.graphs is not None, kernels)
    reader.check_graphs()
    return reader


def load_attribution(path: str, reader: Reader) -> Attribution:
    """Read and attribute a trace, and warn of the records that were skipped or mended."""
    with show_progress("reading", path) as progress:
        attribution = reader.attribute(path, progress)
    _tell_skipped(path, attribution.timeline.skipped)
    return attribution


def _tell_skipped(path: str, skipped: dict[str, int]) -> None:
    for cause, count in skipped.items():
        _tell_over_progress(f"{path}: {cause}: {count:,}")


def _tell_over_progress(message: str) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE, end="", file=sys.stderr)
    tell(message)


def load_summary(arguments: list[str], options: argparse.Namespace, kernels: int) -> Summary:
    """Add up files, folders, globs and saved summaries. Bad files are fatal only if all are bad."""
    files = find_traces(arguments)
    reader = make_reader(files, options, kernels if len(files.traces) == 1 or not kernels else None)
    total, failed = Total(), []
    with closing(_read_all(reader, files.traces, options)) as results:
        for path, result in zip(files.traces, results, strict=True):
            if isinstance(result, Part):
                _tell_skipped(path, result.summary.skipped)
                total.add(result)
            else:
                failed.append(result)
    if len(failed) == len(files.traces):
        others = f" (none of the {len(failed):,} files could be read)" if len(failed) > 1 else ""
        raise TraceError(failed[0].error + others)
    summary = total.finish(kernels)
    summary.failed += failed + [failure(*pair) for pair in files.fruitless.items()]
    for left_out in summary.failed:
        tell(f"left out: {left_out.error}")
    return summary


def _read_all(
    reader: Reader, paths: list[str], options: argparse.Namespace
) -> Generator[Part | Failure, None, None]:
    if options.scheduler is None and (len(paths) == 1 or options.jobs == 1):
        for path in paths:
            with show_progress("reading", path) as progress:
                result = reader(path, progress)
            yield result
        return
    # Imported only now, to keep multiprocessing out of the start-up for one file.
    from rangesvc.trace.job import in_processes, on_dask, usable_cores

    if options.scheduler is None:
        results = in_processes(reader, paths, options.jobs or usable_cores())
    else:
        results = on_dask(reader, paths, options.scheduler)
    with closing(results), show_progress("reading", f"{len(paths):,} files") as progress:
        for done, result in enumerate(results, 1):
            if progress:
                progress(done, len(paths))
            yield result
