"""`rangesvc where`: what is open now on every rank, and which rank the others wait for."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import msgspec

from rangesvc._runtime import from_environment
from rangesvc.cli._live import Processes, is_pid
from rangesvc.cli._messages import UsageError, tell
from rangesvc.live import LiveError
from rangesvc.live.where import Position, look, read_positions, where


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        metavar="PID|FILE",
        help="processes on this host (default: all), and other hosts' --json output; - is stdin",
    )
    add("--scheduler", metavar="ADDRESS", help="ask every host of this Dask cluster")
    add("--json", action="store_true", help="print JSON alone")


def execute(options: argparse.Namespace) -> int:
    files = [target for target in options.targets if not is_pid(target)]
    pids = [int(target) for target in options.targets if is_pid(target)]
    positions = [position for name in files for position in _in_file(name)]
    if options.scheduler:
        positions += _on_cluster(options.scheduler)
    lack = "no live process on those hosts. Start the job with RANGE_LIVE=1"
    if pids or not (files or options.scheduler):
        with Processes(pids) as processes:
            lack = processes.none_found()
            if pids or not processes.is_empty():
                positions += processes.require(look)
    if not positions and not options.json:
        raise UsageError(lack)
    if not positions:
        tell(lack)  # an idle host must not fail the `srun` that asks them all
    document = where(positions)
    if options.json:
        sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
    else:
        from rangesvc.render.text import print_where  # only now, to keep Rich out of the start-up of --json

        print_where(document)
    return 0


def _in_file(name: str) -> list[Position]:
    try:
        if name == "-":
            return read_positions(sys.stdin.buffer.read(), "stdin")
        return read_positions(Path(name).read_bytes(), name)
    except LiveError as error:
        raise UsageError(str(error)) from None


def _on_cluster(address: str) -> list[Position]:
    from rangesvc.trace import on_each_host

    folder = from_environment()[0].live
    positions = []
    for host, answer in on_each_host(address, _answer, folder if isinstance(folder, str) else None).items():
        if isinstance(answer, str):
            tell(f"{host} is left out: {answer}")
            continue
        document, problems = answer
        for problem in problems:
            tell(f"{host}: {problem}")
        try:
            positions += read_positions(document, host)
        except LiveError as error:
            tell(str(error))
    return positions


def _answer(folder: str | None) -> tuple[bytes, list[str]]:
    """This runs on a host of the cluster. With no folder, that host's own RANGE_LIVE counts."""
    problems: list[str] = []
    with Processes(folder=Path(folder) if folder else None, report=problems.append) as processes:
        return msgspec.json.encode(where(processes.read(look))), problems
