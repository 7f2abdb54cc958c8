"""Terminal output for every command. Users' names and paths are shown as text, never obeyed."""

from __future__ import annotations

import re
import sys

# Control codes, line separators, the codes that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class UsageError(Exception):
    """Bad usage or input. Its message is printed as one line, and the exit code is 2."""


def printable(text: str) -> str:
    """Spell out what a terminal would act on, or what its encoding lacks."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def tell(message: str) -> None:
    """Print one line of progress or warning to stderr."""
    print(f"rangesvc: {printable(message)}", file=sys.stderr)


def format_duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if ns >= size:
            return f"{ns / size:,.2f} {unit}"
    return f"{ns:.0f} ns"
