"""`rangesvc advise`: what to capture as a CUDA or HIP graph, and what that would save."""

from __future__ import annotations

import argparse
import shutil
import sys
import textwrap

import msgspec

from rangesvc.cli._messages import UsageError, tell
from rangesvc.cli._traces import at_least, find_traces, load_attribution
from rangesvc.render import printable
from rangesvc.render.text import (
    BLOCKER_HEADINGS,
    STRETCH_HEADINGS,
    STRETCH_LEGEND,
    blocker_rows,
    headline,
    stretch_rows,
)
from rangesvc.trace.advice import Advice, advise, matches
from rangesvc.trace.attribution import Attribution
from rangesvc.trace.job import Reader, own_format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("trace", metavar="TRACE", help="a trace of a few eager steps, with CPU and GPU activity")
    add_blacklist_option(parser)
    add("--modules", action="store_true", help="count nn.Module events as ranges")
    add("--top", type=at_least(1), default=10, metavar="N", help="show N rows of each table (default: 10)")
    add("--json", action="store_true", help="print JSON alone, with every row")


def add_blacklist_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--blacklist",
        type=lambda text: [glob.strip() for glob in text.split(",") if glob.strip()],
        action="extend",
        default=[],
        metavar="A,B",
        help="operators or ranges that must stay out of a graph (globs)",
    )


def advise_and_warn(attribution: Attribution, blacklist: list[str]) -> Advice:
    for glob in blacklist:
        if not any(matches(name, glob) for name in attribution.timeline.names):
            tell(f"--blacklist {glob}: no operator or range has such a name")
    return advise(attribution, blacklist)


def execute(options: argparse.Namespace) -> int:
    traces = find_traces([options.trace]).traces
    if len(traces) > 1:
        raise UsageError(f"{options.trace}: holds {len(traces):,} traces; name one, such as {traces[0]}")
    if own_format(traces[0]) == "summary":
        raise UsageError(f"{traces[0]}: a saved summary has no launches; give the trace that it came from")
    attribution = load_attribution(traces[0], Reader(modules=options.modules))
    advice = advise_and_warn(attribution, options.blacklist)
    if options.json:
        sys.stdout.buffer.write(msgspec.json.encode(advice) + b"\n")
    else:
        _print(advice, options.top)
    return 0


def _print(advice: Advice, top: int) -> None:
    for line in headline(advice):
        _print_wrapped(printable(line))
    stretches = [(*row[1:-1], row[0], f"ended by: {row[-1]}") for row in stretch_rows(advice)]
    _print_table((*STRETCH_HEADINGS[1:-1], STRETCH_HEADINGS[0]), stretches, top)
    if stretches:
        print()
        _print_wrapped(STRETCH_LEGEND)
    blockers = [(*row[1:], row[0]) for row in blocker_rows(advice)]
    _print_table((*BLOCKER_HEADINGS[1:], BLOCKER_HEADINGS[0]), blockers, top)


def _print_table(headings: tuple[str, ...], rows: list[tuple[str, ...]], top: int) -> None:
    """Figures come first, so that names need not be cut. Cells past the last heading go on further lines."""
    if not rows:
        return
    shown = [headings, *rows[:top]]
    widths = [max(len(row[column]) for row in shown) for column in range(len(headings) - 1)]
    print()
    for row in shown:
        figures = "  ".join(map(str.rjust, row, widths))
        lead = f"{figures}  "
        for text in row[len(widths) :]:
            _print_wrapped(printable(text), lead)
            lead = " " * (widths[0] + 2)
    if len(rows) > top:
        print(f"and {len(rows) - top:,} more (see --top)")


def _print_wrapped(text: str, lead: str = "") -> None:
    """Lines in a pipe stay whole, and so do names."""
    width = shutil.get_terminal_size((sys.maxsize, 0)).columns - len(lead)
    lines = textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
    print(lead + ("\n" + " " * len(lead)).join(lines))
