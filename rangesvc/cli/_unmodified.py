"""The options that give ranges to a program that has none, and how they reach its processes."""

from __future__ import annotations

import argparse
import os

from rangesvc._runtime import Settings
from rangesvc.cli import _startup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--torch",
        action="store_true",
        help="find PyTorch's training loop: steps, the wait for data, models, backward and the optimizer",
    )
    parser.add_argument(
        "--modules", action="store_true", help="give every PyTorch module forward and backward ranges"
    )
    parser.add_argument(
        "--listen",
        type=_listeners,
        metavar="NAMES",
        help="hear other libraries' annotations: nvtx, torch or nvtx,torch (default: RANGE_LISTEN)",
    )


def _listeners(text: str) -> str:
    try:
        Settings().changed({"listen": text})
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("listen=")) from None
    return text


def listeners(options: argparse.Namespace) -> str:
    """The command's `RANGE_LISTEN`."""
    return str(os.environ.get("RANGE_LISTEN", "") if options.listen is None else options.listen).strip()


def variables(options: argparse.Namespace) -> dict[str, str]:
    """What to add to the command's environment. The sitecustomize runs in every Python that it starts."""
    wanted = [name for name in ("modules", "torch") if getattr(options, name)]
    if listeners(options):
        wanted.append("listen")
    added = {} if options.listen is None else {"RANGE_LISTEN": options.listen}
    if not wanted:
        return added
    folders = [os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")]
    return {
        **added,
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "RANGE_RUN_ATTACH": ",".join(wanted),
    }
