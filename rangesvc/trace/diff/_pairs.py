"""Finds which range of one run is which of another."""

from __future__ import annotations

from collections.abc import Iterable

Path = tuple[str, ...]

_STEP_NAMES = ("step", "ProfilerStep")


def pair_paths(before: Iterable[Path], after: Iterable[Path]) -> dict[Path, Path]:
    """Map paths of `after` to paths of `before`, one to one: equal ones, then by longest unique ending."""
    old, new = set(before), set(after)
    pairs = {path: path for path in old & new}
    old, new = old - pairs.keys(), new - pairs.keys()
    longest = min(max(map(len, old), default=0), max(map(len, new), default=0))
    for length in range(longest, 0, -1):
        old_endings, new_endings = _unique_endings(old, length), _unique_endings(new, length)
        for ending in old_endings.keys() & new_endings.keys():
            pairs[new_endings[ending]] = old_endings[ending]
            old.remove(old_endings[ending])
            new.remove(new_endings[ending])
    old_steps, new_steps = ([path for path in paths if path[-1] in _STEP_NAMES] for paths in (old, new))
    if len(old_steps) == len(new_steps) == 1:
        pairs[new_steps[0]] = old_steps[0]
    return pairs


def _unique_endings(paths: set[Path], length: int) -> dict[Path, Path]:
    owners: dict[Path, list[Path]] = {}
    for path in paths:
        if len(path) >= length:
            owners.setdefault(path[-length:], []).append(path)
    return {ending: found[0] for ending, found in owners.items() if len(found) == 1}
