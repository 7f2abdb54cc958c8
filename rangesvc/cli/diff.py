"""`rangesvc diff`: what changed between two runs, and a gate for CI."""

from __future__ import annotations

import argparse
import re
import sys
from fractions import Fraction

import msgspec

from rangesvc.cli._messages import tell
from rangesvc.cli._traces import add_job_options, load_summary
from rangesvc.render.text import markdown, regressions, table
from rangesvc.trace.diff import MIN_SHARE, Diff, Measure, compare
from rangesvc.trace.summary import TOP_KERNELS, Summary

_MEASURES: dict[str, Measure] = {"gpu": "gpu_ns", "cpu": "cpu_ns"}
_EXIT_CODES = {None: 0, "passed": 0, "failed": 1, "incomplete": 2}
_MOST_NAMED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a trace, a folder, a quoted glob or a saved `summary --json`")
    add("after", metavar="AFTER", help="the run to judge, in any of those forms")
    add(
        "--fail-over",
        type=_percentage,
        metavar="PERCENT",
        help="exit with 1 if a range is slower by more than this, such as 5%%, and by more than its noise",
    )
    add(
        "--min-share",
        type=_percentage,
        default=MIN_SHARE,
        metavar="PERCENT",
        help=f"ranges below this share of the step do not count (default: {MIN_SHARE}%%)",
    )
    add("--measure", choices=_MEASURES, help="the time to compare (default: gpu, or cpu with no GPU work)")
    add(
        "--kernels",
        type=_count,
        default=TOP_KERNELS,
        metavar="N",
        help=f"compare the top N kernels of each range (default: {TOP_KERNELS})",
    )
    add_job_options(parser)
    add("--graphs-before", metavar="FILE", help="as --graphs, for BEFORE alone")
    add("--graphs-after", metavar="FILE", help="as --graphs, for AFTER alone")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON alone")
    formats.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")


def _percentage(text: str) -> Fraction:
    match = re.fullmatch(r"\s*\+?(\d{1,9}\.?\d{0,9}|\.\d{1,9})\s*(%?)\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage such as 5% or 2.5%")
    percent = Fraction(match[1])
    if 0 < percent < 1 and not match[2]:
        raise argparse.ArgumentTypeError(
            f"write {match[1]}% or {float(100 * percent):g}%: it could be either"
        )
    return percent


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number, 0 or more")
    return int(text)


def execute(options: argparse.Namespace) -> int:
    diff = compare(
        _load(options.before, options.graphs_before, options),
        _load(options.after, options.graphs_after, options),
        fail_over=options.fail_over,
        min_share=options.min_share,
        measure=_MEASURES.get(options.measure),
        kernels=options.kernels,
    )
    if options.json:
        sys.stdout.buffer.write(msgspec.json.encode(diff) + b"\n")
    else:
        print(*(markdown if options.markdown else table)(diff), sep="\n")
    sys.stdout.flush()
    for note in diff.notes:
        tell(note)
    if diff.verdict == "failed" and (options.json or options.markdown):
        tell(_failure(diff))  # stdout has gone to a file, and the job's log should say why it failed
    return _EXIT_CODES[diff.verdict]


def _load(argument: str, graphs: str | None, options: argparse.Namespace) -> Summary:
    own = argparse.Namespace(**vars(options) | {"graphs": graphs or options.graphs})
    summary = load_summary([argument], own, options.kernels)
    for flag in summary.warnings:
        tell(f"{summary.sources[flag.source].path}: {flag.message}: {flag.events:,}")
    if unmatched := sum(amount.events for amount in summary.gpu.graph_unmatched.values()):
        tell(f"{argument}: graph events with no label (`rangesvc summary` says why): {unmatched:,}")
    return summary


def _failure(diff: Diff) -> str:
    names = ["/".join(change.path) for change in regressions(diff)]
    rest = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return f"slower by more than {diff.fail_over_percent:g}%: {', '.join(names[:_MOST_NAMED])}{rest}"
