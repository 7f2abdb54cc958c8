"""What a command says on stderr."""

from __future__ import annotations

import sys

from rangesvc.render import printable


class UsageError(Exception):
    """Bad usage or input. Its message is printed as one line, and the exit code is 2."""


def tell(message: str) -> None:
    """Print one line of progress or warning."""
    print(f"rangesvc: {printable(message)}", file=sys.stderr)
