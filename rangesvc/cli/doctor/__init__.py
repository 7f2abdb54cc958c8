"""`rangesvc doctor`: answers "why do I see no ranges?".

`_examine` gathers the report, with `_live_folder`'s part.
`_self_test` adds a trial on a GPU, and `_text` prints it for people.
"""

from __future__ import annotations

import argparse
import json

from rangesvc.cli.doctor import _self_test
from rangesvc.cli.doctor._examine import examine
from rangesvc.cli.doctor._text import print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON alone")
    parser.add_argument(
        "--self-test", action="store_true", help="prove capture mode on a GPU, with a small graph in PyTorch"
    )


def execute(options: argparse.Namespace) -> int:
    report = examine()
    if options.self_test:
        report["self_test"] = _self_test.run()
        report["problems"] += [f"The self-test failed: {why}" for why in report["self_test"]["failures"]]
        if report["problems"]:
            report["next"] = "rangesvc doctor --self-test"
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
    return 1 if report["problems"] else 0
