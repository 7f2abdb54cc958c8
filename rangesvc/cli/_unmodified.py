"""The options that give ranges to a program that has none, and how they reach its processes."""

from __future__ import annotations

import argparse
import os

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


def variables(options: argparse.Namespace) -> dict[str, str]:
    """What to add to the command's environment. The sitecustomize runs in every Python that it starts."""
    wanted = [name for name in ("modules", "torch") if getattr(options, name)]
    if not wanted:
        return {}
    folders = [os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "RANGE_RUN_ATTACH": ",".join(wanted)}
