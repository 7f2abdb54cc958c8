"""The pieces that the sentences are made of."""

from __future__ import annotations

from collections.abc import Sequence

from rangesvc.trace.explain._schema import Path
from rangesvc.trace.summary.budget import KindName

#: In the order in which a budget is shown.
MEANINGS: dict[KindName, str] = {
    "compute": "the GPU runs kernels",
    "communication": "the GPU runs only collectives",
    "copy": "the GPU only copies or sets memory",
    "starved": "the GPU waits for the host",
    "queued": "launched work has not begun",
    "unknown": "the trace cannot tell",
    "host": "elapsed time",
}

#: Each goes on from "the GPU".
ACTIVITIES = {
    "compute": "computes",
    "communication": "only communicates",
    "copy": "only copies",
    "starved": "waits for the host",
    "queued": "is idle with work queued",
    "unknown": "has no traced work",
    "host": "is not traced",
}

_LONGEST_NAME = 100


def percent(part: float, whole: float) -> str:
    """Never rounds to all or nothing."""
    share = 100 * part / max(whole, 1)
    if 0 < share < 1:
        return "under 1%"
    return "over 99%" if 99 < share < 100 else f"{share:.0f}%"


def quote(name: str | Path) -> str:
    text, half = name if isinstance(name, str) else "/".join(name), _LONGEST_NAME // 2
    return f'"{text}"' if len(text) <= _LONGEST_NAME else f'"{text[:half]}..{text[-half:]}"'


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def sentences(*parts: str) -> str:
    """Leaves out those that are empty."""
    return " ".join(filter(None, parts))
