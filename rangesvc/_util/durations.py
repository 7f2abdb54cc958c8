"""Writes a time for people. It lies below `render` because a summary holds sentences with times too."""

from __future__ import annotations

# The report's scripts have a twin of this, `duration` in render/html/page.js. A test keeps them equal.
_UNITS = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))


def format_duration(ns: float, *, brief: bool = False) -> str:
    """Such as `12.35 ms`. The brief form, `12.3ms`, lets five times and a name fit in 80 columns."""
    if brief:
        for unit, size in reversed(_UNITS):
            if abs(ns) < 999.5 * size:  # any more would round to four digits
                return f"{ns / size:.3g}{unit}"
        return f"{ns / 10**9:.0f}s"
    for unit, size in _UNITS[:-1]:
        if abs(ns) >= size:
            return f"{ns / size:,.2f} {unit}"
    return f"{ns:.0f} ns"
