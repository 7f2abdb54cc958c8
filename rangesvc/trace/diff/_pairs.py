"""Finds which range of one run is which of another. A missing pair beats a wrong one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from rangesvc.trace.diff._wrappers import without_known_wrappers, without_shared_prefix

Path = tuple[str, ...]

_STEP_NAMES = ("step", "ProfilerStep")
#: The torch profiler names a module by its class, and numbers those of a class as they first run.
_NUMBERED_MODULE = re.compile(r"(?:nn\.Module: )?([A-Z]\w*)_\d+")


def pair_paths(before: Iterable[Path], after: Iterable[Path]) -> dict[Path, Path]:
    """Map paths of `after` to paths of `before`, one to one.

    Equal paths pair first. The rest lose their wrappers' names, and pair by the longest unique ending.
    """
    old, new = set(before), set(after)
    pairs = {path: path for path in old & new}
    old_names, new_names = ({name for path in paths for name in path} for paths in (old, new))
    old_plain, new_plain = _plain_names(old_names, new_names)
    renumbered = _renumbered(old_names, new_names)
    old_keys, new_keys = _keys(old, old_plain, renumbered), _keys(new, new_plain, renumbered)
    old, new = old - pairs.keys(), new - pairs.keys()
    pairs |= _by_ending(
        {path: old_keys[path] for path in old & old_keys.keys()},
        {path: new_keys[path] for path in new & new_keys.keys()},
    )
    old, new = old - set(pairs.values()), new - pairs.keys()
    old_steps, new_steps = ([path for path in paths if path[-1] in _STEP_NAMES] for paths in (old, new))
    if len(old_steps) == len(new_steps) == 1:
        pairs[new_steps[0]] = old_steps[0]
    whole = {name for plain in (old_plain, new_plain) for name in plain if not plain[name]}
    return pairs | _models(pairs, old - set(old_steps), new - set(new_steps), whole)


def _plain_names(old: set[str], new: set[str]) -> tuple[dict[str, str], dict[str, str]]:
    old_plain, new_plain = ({name: without_known_wrappers(name) for name in names} for names in (old, new))
    old_set, new_set = set(old_plain.values()), set(new_plain.values())
    old_bare, new_bare = without_shared_prefix(old_set, new_set), without_shared_prefix(new_set, old_set)
    return (
        {name: old_bare.get(plain, plain) for name, plain in old_plain.items()},
        {name: new_bare.get(plain, plain) for name, plain in new_plain.items()},
    )


def _renumbered(old: set[str], new: set[str]) -> set[str]:
    """Where one run has more modules of a class, as with LoRA's `Linear`, a number is no longer a name."""
    classes = {name: match[1] for name in old | new if (match := _NUMBERED_MODULE.fullmatch(name))}
    changed = {classes[name] for name in (old ^ new) & classes.keys()}
    changed &= {classes[name] for name in old & new & classes.keys()}
    return {name for name, kind in classes.items() if kind in changed}


def _keys(paths: set[Path], plain: dict[str, str], renumbered: set[str]) -> dict[Path, Path]:
    """Each path without its wrappers. A layer directly inside its own wrapper has none: the wrapper pairs."""
    keys = {}
    for path in paths:
        names = [plain[name] for name in path]
        is_wrapped = len(path) > 1 and path[-1] != path[-2] and names[-1] == names[-2]
        if names[-1] and not is_wrapped and renumbered.isdisjoint(path):
            keys[path] = tuple(name for name, _ in groupby(filter(None, names)))
    return keys


def _by_ending(old: dict[Path, Path], new: dict[Path, Path]) -> dict[Path, Path]:
    """`old` and `new` map paths to their keys, and lose those that pair."""
    pairs = {}
    longest = min(max(map(len, old.values()), default=0), max(map(len, new.values()), default=0))
    for length in range(longest, 0, -1):
        old_endings, new_endings = _unique_endings(old, length), _unique_endings(new, length)
        for ending in old_endings.keys() & new_endings.keys():
            pairs[new_endings[ending]] = old_endings[ending]
            del old[old_endings[ending]], new[new_endings[ending]]
    return pairs


def _unique_endings(keys: dict[Path, Path], length: int) -> dict[Path, Path]:
    owners: dict[Path, list[Path]] = {}
    for path, key in keys.items():
        if len(key) >= length:
            owners.setdefault(key[-length:], []).append(path)
    return {ending: found[0] for ending, found in owners.items() if len(found) == 1}


def _models(pairs: dict[Path, Path], old: set[Path], new: set[Path], whole: set[str]) -> dict[Path, Path]:
    """A model is named for its class, which a wrapper changes. It is known by its children, if they agree.

    `whole` has the names that wrappers give to the model inside them.
    """
    parents = {(now[:-1], then[:-1]) for now, then in pairs.items()}
    wrapped = {(now[:-1], then[:-1]) for now, then in pairs.items() if _is_wrapped(now) != _is_wrapped(then)}
    wrapped |= {(now, then) for now, then in parents if not whole.isdisjoint(now[-1:] + then[-1:])}
    new_uses, old_uses = Counter(now for now, _ in parents), Counter(then for _, then in parents)
    return {
        now: then
        for now, then in wrapped
        if now in new and then in old and new_uses[now] == old_uses[then] == 1
    }


def _is_wrapped(path: Path) -> bool:
    return without_known_wrappers(path[-1]) != path[-1]
