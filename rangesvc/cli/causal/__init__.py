"""`rangesvc causal`: what speeding up each range would gain. Each action is a file of this folder."""

from __future__ import annotations

import argparse

from rangesvc.causal.profiles import ProfileError
from rangesvc.cli._messages import UsageError
from rangesvc.cli.causal import _run, _show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, module, purpose in (
        ("run", _run, "Run a program with experiments, and add them to a .coz file."),
        ("show", _show, "Print or plot the curves of rangesvc, Coz, rocprof-sys or omnitrace."),
    ):
        action = actions.add_parser(name, help=purpose, description=purpose)
        module.add_arguments(action)
        action.set_defaults(action=module.execute)


def execute(options: argparse.Namespace) -> int:
    try:
        code: int = options.action(options)
    except ProfileError as error:
        raise UsageError(str(error)) from None
    return code
