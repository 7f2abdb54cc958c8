"""The `--speedups` option of both actions."""

from __future__ import annotations

from collections.abc import Iterable

from rangesvc.cli._messages import UsageError


def parse_speedups(words: Iterable[str]) -> list[int]:
    """Whole percentages, with spaces or commas between them."""
    speedups = []
    for word in " ".join(words).replace(",", " ").split():
        digits = word.removesuffix("%")
        if not (digits.isdecimal() and float(digits) <= 100):
            raise UsageError(f"--speedups takes whole percentages from 0 to 100, not '{word}'")
        speedups.append(int(digits))
    return list(dict.fromkeys(speedups))
