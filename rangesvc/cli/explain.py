"""`rangesvc explain`: where a step's time goes, and what to try next."""

from __future__ import annotations

import argparse

from rangesvc.cli._traces import Console, add_job_options, print_json, read_options
from rangesvc.trace import explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traces", nargs="+", metavar="TRACE", help="traces, folders, globs or saved summaries; they add up")
    add_job_options(parser)
    add("--json", action="store_true", help="print JSON alone")


def execute(options: argparse.Namespace) -> int:
    explanation = explain(options.traces, listener=Console(), **read_options(options))
    if options.json:
        print_json(explanation)
    else:
        # Imported only now, to keep Rich out of the start-up of --json.
        from rangesvc.render.text import print_explanation

        print_explanation(explanation)
        if options.by:
            print(f"\nEach time is a row's own. `rangesvc summary --by {options.by}` adds what it calls.")
    return 0
