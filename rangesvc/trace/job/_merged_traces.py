"""Finds a merged trace that lies beside its parts, so that their events count once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rangesvc.trace.model import Timeline

_WRAP = 1 << 64


class Fingerprint(NamedTuple):
    """Sums over one process's events on the CPU. Tools that merge keep durations, but may shift the clock."""

    events: int
    ns: int
    starts: int
    pid: int | None


def fingerprint_of(timeline: Timeline, pid: int | None) -> Fingerprint | None:
    """Only Chrome traces get merged."""
    tables = timeline.slices, timeline.calls
    events = sum(map(len, tables))
    if not (timeline.is_json and events):
        return None
    ns = sum(int((table.end - table.start).sum()) for table in tables)
    return Fingerprint(events, ns, sum(int(table.start.sum()) for table in tables) % _WRAP, pid)


def repeated_files(files: Mapping[str, list[Fingerprint]]) -> list[str]:
    """The merged traces whose parts are all here, and the parts of those that hold more."""
    files = {path: prints for path, prints in files.items() if prints}
    alone = {path: prints[0] for path, prints in files.items() if len(prints) == 1}
    durations = Counter((each.events, each.ns) for each in alone.values())
    everything = _sums(each for prints in files.values() for each in prints)
    repeats: list[str] = []
    for path, prints in files.items():
        has_all_parts = len(prints) > 1 and Counter((each.events, each.ns) for each in prints) <= durations
        # Parts that shared a pid have become one process, which is then the sum of the other files.
        if has_all_parts or (len(files) > 2 and _sums(prints * 2) == everything):
            repeats.append(path)
        elif len(prints) > 1:
            inside = set(prints)
            repeats += [other for other, each in alone.items() if each in inside]
    return list(dict.fromkeys(repeats))


def _sums(prints: Iterable[Fingerprint]) -> tuple[int, ...]:
    return tuple(
        sum(column) % _WRAP for column in zip(*((p.events, p.ns, p.starts) for p in prints), strict=True)
    )
