"""`rangesvc annotate`: writes a copy of a trace in which GPU work shows its ranges."""

from __future__ import annotations

import argparse
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import igzip

from rangesvc.cli._console import UsageError, printable, tell
from rangesvc.cli._traces import add_range_options, graphs_path, load_attribution, show_progress
from rangesvc.trace._attribution import Attribution
from rangesvc.trace._writer import Outcome, Writer

_KNOWN_SUFFIXES = (".gz", ".json", ".sqlite", ".db", ".nsys-rep", ".csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a trace from any supported profiler")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="default: NAME.annotated.json[.gz] beside TRACE; .gz compresses"
    )
    parser.add_argument(
        "--untangle", action="store_true", help="move the slices that Perfetto would drop to a second lane"
    )
    add_range_options(parser)


def execute(options: argparse.Namespace) -> int:
    output = Path(options.output) if options.output else _default_output(Path(options.trace))
    try:
        for source in filter(None, (options.trace, options.graphs)):
            _check_output(Path(source), output)
        with _atomic_writer(output) as write:
            attribution = load_attribution(options.trace, options)
            if labels := graphs_path(options, attribution.timeline.rank):
                _check_output(Path(labels), output)
            with show_progress("writing", str(output)) as progress:
                outcome = Writer(attribution, progress).write(write, untangle=options.untangle)
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror or error}") from error
    _warn(attribution, outcome, options)
    total = len(attribution.timeline.work)
    print(printable(f"{output}: labelled {outcome.labelled:,} of {total:,} GPU events"))
    return 0


def _default_output(trace: Path) -> Path:
    if trace.name in ("", ".."):
        trace = trace.resolve()
    name = trace.name
    for suffix in _KNOWN_SUFFIXES:
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return trace.parent / f"{name}.annotated.json{'.gz' if _is_gzip_name(trace) else ''}"


def _is_gzip_name(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _check_output(trace: Path, output: Path) -> None:
    if not os.path.exists(trace):
        raise UsageError(f"{trace}: no such file")
    if not output.exists():
        return
    inputs = trace.rglob("*.csv") if trace.is_dir() else [trace]
    if any(map(output.samefile, inputs)):
        raise UsageError(f"{output}: this is the input, which is never replaced; name another file with -o")
    if not output.is_file():
        raise UsageError(f"{output}: not a regular file; name a file with -o")


@contextmanager
def _atomic_writer(output: Path) -> Iterator[Callable[[bytes], object]]:
    target = Path(os.path.realpath(output))
    # `tempfile` would make a file that only its owner can read.
    partial = target.with_name(f".rangesvc-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if _is_gzip_name(output):
                with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:  # type: ignore[no-untyped-call]
                    yield packed.write
            else:
                yield file.write
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _warn(attribution: Attribution, outcome: Outcome, options: argparse.Namespace) -> None:
    trace = options.trace
    if not len(attribution.timeline.work):
        tell(f"{trace}: no GPU work to label; record GPU activity as well as the CPU's")
    elif not outcome.labelled:
        tell(f"{trace}: no GPU work was launched in a range; annotate the code, or try --modules or --ops")
    if outcome.refused:
        tell(f"{trace}: GPU events left alone because their args are not an object: {outcome.refused:,}")
    if outcome.untangled:
        tell(f"{trace}: slices that partly overlap, which Perfetto now shows: {outcome.untangled:,}")
    if outcome.tangled:
        remedy = (
            "moving these could change a summary" if options.untangle else "--untangle adds a lane for them"
        )
        tell(f"{trace}: Perfetto drops slices that partly overlap, {outcome.tangled:,} here; {remedy}")
