"""The options of `watch`, its server, and the loop that runs until a signal."""

from __future__ import annotations

import argparse
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server

from rangesvc.cli._live import Processes
from rangesvc.cli._messages import UsageError
from rangesvc.cli.watch._dumps import Dumps, say, warn
from rangesvc.cli.watch._watcher import GLANCE_SECONDS, Watcher
from rangesvc.live.watch import DumpFolder, Limit

_DEFAULT_PORT = 9877
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "min": 60 * 10**9,
    "h": 3600 * 10**9,
}


def _duration(text: str) -> int:
    found = re.fullmatch(r"([0-9]{0,12}\.?[0-9]{1,12}) ?([a-z]+)", text.strip())
    if not found or found[2] not in _UNITS or not (ns := round(float(found[1]) * _UNITS[found[2]])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time, such as 250ms, 30s, 10m or 2h")
    return min(ns, 2**62)


def _limit(text: str) -> Limit:
    glob, _, duration = text.rpartition("=")
    if not glob:
        raise argparse.ArgumentTypeError(f"{text!r} is not GLOB=TIME, such as request=250ms")
    return Limit(glob, _duration(duration))


def _whole(text: str, least: int, most: int) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or not least <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--port",
        type=lambda text: _whole(text, 0, 65_535),
        metavar="N",
        help=f"serve /metrics here; 0 picks a port (default: {_DEFAULT_PORT}, or none with --slow or --hang)",
    )
    add("--address", help="the address to serve on (default: 127.0.0.1)")
    add(
        "--slow",
        type=_limit,
        action="append",
        default=[],
        metavar="GLOB=TIME",
        help="save a dump when a range of this name or path takes longer; repeatable",
    )
    add(
        "--hang",
        type=_duration,
        metavar="TIME",
        help="save a dump when a job makes no progress for this long",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("rangesvc-dumps"),
        metavar="DIR",
        help="the folder for dumps (default: %(default)s)",
    )
    add(
        "--every",
        type=_duration,
        default="10s",
        metavar="TIME",
        help="the least time between two dumps of a kind (default: %(default)s)",
    )
    add(
        "--keep-mb",
        type=lambda text: _whole(text, 1, 10**9),
        default=1000,
        metavar="N",
        help="the oldest dumps go when all take more (default: %(default)s)",
    )


def execute(options: argparse.Namespace) -> int:
    saves = bool(options.slow or options.hang)
    with ExitStack() as stack:
        signals = stack.enter_context(_noting_signals())
        processes = stack.enter_context(Processes(report=warn))
        dumps = Dumps(DumpFolder(options.output, options.keep_mb * 10**6), options.every)
        watcher = Watcher(processes, options.slow, options.hang, dumps)
        doing = f"Watching {processes.folder}"
        if options.port is not None or options.address or not saves:
            port = _DEFAULT_PORT if options.port is None else options.port
            doing += f". Metrics are at {stack.enter_context(_serving(watcher, options.address, port))}"
        if saves:
            _check_folder(options.output)
            doing += f". Dumps go to {options.output}"
        watcher.poll()
        say(doing)
        while not signals:
            watcher.judge()
            time.sleep(GLANCE_SECONDS)
            watcher.keep_up()
        watcher.finish()
    return 0


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """The first lets a dump that is under way or due be saved. A second interrupts that."""
    signals: list[int] = []

    def note(number: int, frame: object) -> None:
        signals.append(number)
        if len(signals) > 1:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _serving(watcher: Watcher, address: str | None, port: int) -> Iterator[str]:
    """Gives the URL."""
    address = address or "127.0.0.1"
    registry = CollectorRegistry()
    registry.register(watcher)
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(
            f"cannot serve on {address}, port {port}: {reason}. See --port and --address"
        ) from None
    try:
        yield f"http://{f'[{address}]' if ':' in address else address}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()


def _check_folder(folder: Path) -> None:
    """Now, and not at the first hang."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {error.strerror}. Name another with -o") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"the folder {folder} is not writable. Name another with -o")
