"""`rangesvc top`: a table of the live processes' ranges, which refreshes."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Hashable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rangesvc.cli._live import Processes, add_pids
from rangesvc.cli._messages import tell
from rangesvc.cli._traces import print_json
from rangesvc.live.top import Sample, by_job, sample
from rangesvc.render import printable
from rangesvc.render.text import top_lines
from rangesvc.trace import summarise_live

#: Ranks are compared over the last one to two of these.
_WINDOW_SECONDS = 30


def _seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 3600:
        raise argparse.ArgumentTypeError("must be from 0.1 to 3600")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pids(parser)
    add = parser.add_argument
    add("--interval", type=_seconds, default=1.0, metavar="SECONDS", help="between two readings (default: 1)")
    add("--json", action="store_true", help="print one summary of the totals so far")


def execute(options: argparse.Namespace) -> int:
    with Processes(options.pids) as processes:
        samples = processes.require(sample)
        console = Console()
        if options.json:
            summary = summarise_live(by_job(samples))
            print_json(summary)
            for assumption in summary.assumptions:
                tell(assumption)
        elif sys.stdout.isatty() and not console.is_dumb_terminal:
            _refresh(console, processes, samples, options.interval)
        else:
            _print_once(processes, samples, options.interval)
    return 0


def _by_key(samples: list[Sample]) -> dict[Hashable, Sample]:
    return {each.key: each for each in samples}


def _print_once(processes: Processes, samples: list[Sample], interval: float) -> None:
    previous = _by_key(samples)
    if any(each.position.state != "dead" for each in samples):
        time.sleep(interval)  # a rate takes two readings
        samples = processes.read(sample) or samples
    print("\n".join(top_lines(by_job(samples), previous, {}, height=None)))


def _refresh(console: Console, processes: Processes, samples: list[Sample], interval: float) -> None:
    """Until Ctrl-C, which leaves the last table on the screen."""
    previous: dict[Hashable, Sample] = {}
    older = newer = _by_key(samples)
    window_began = time.monotonic()
    with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:
        try:
            while True:
                lines = top_lines(by_job(samples), previous, older, console.height - 1)
                text = "\n".join(lines) or printable(f"No live process is left in {processes.folder}.")
                live.update(Text(text, no_wrap=True, overflow="crop"), refresh=True)
                time.sleep(interval)
                previous, samples = _by_key(samples), processes.read(sample)
                if time.monotonic() - window_began >= _WINDOW_SECONDS:
                    older, newer, window_began = newer, _by_key(samples), time.monotonic()
        except KeyboardInterrupt:
            pass
