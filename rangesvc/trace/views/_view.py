"""What each range is called under `--rename`, `--fold` and `--by class`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from glob import escape
from typing import Literal, get_args

from rangesvc.trace.attribution import fits

Grouping = Literal["name", "class"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
#: One "GLOB=NAME", several, or a mapping from globs to names.
Rules = str | Iterable[str] | Mapping[str, str]

BACKWARD = " (backward)"
_DIGITS = re.compile(r"\d+")
_CLASS_MARK = "\0class\0"


def parse_rules(rules: Rules) -> dict[str, str]:
    """The name for each glob, in order. The last "=" divides them, since ranges' names often hold one."""
    if isinstance(rules, Mapping):
        pairs = list(rules.items())
    else:
        texts = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
        pairs = [(glob, name) for glob, _, name in (str(text).rpartition("=") for text in texts)]
    names: dict[str, str] = {}
    for glob, name in pairs:
        if not (isinstance(glob, str) and isinstance(name, str) and glob and name):
            given = f"{glob}={name}" if glob else name
            raise ValueError(f"rename takes GLOB=NAME, such as 'layers.*.attn=attention', not {given!r}")
        names.setdefault(glob, name)
    return names


def with_class(name: str, module_class: str) -> str:
    """A name that carries its class, so that two modules of one name and different classes stay apart."""
    return name + _CLASS_MARK + module_class + (BACKWARD if name.endswith(BACKWARD) else "")


def has_class(name: str) -> bool:
    return _CLASS_MARK in name


def classes_by_name(names: Iterable[str]) -> dict[str, str]:
    """Undoes `with_class`, for those of the names that carry a class."""
    parts = (name.partition(_CLASS_MARK) for name in sorted(names))
    return {name: module_class.removesuffix(BACKWARD) for name, mark, module_class in parts if mark}


@dataclass(frozen=True)
class View:
    fold: bool = False
    rules: tuple[tuple[str, str], ...] = ()
    by: Grouping | None = None

    @property
    def renames(self) -> bool:
        return self.fold or bool(self.rules) or self.by == "class"

    def name(self, name: str) -> str:
        """The first rule that fits decides. A range that none fits takes its class's name, and is folded."""
        for glob, new in self.rules:
            if (suffix := _suffix_if_fits(name, glob)) is not None:
                return new + suffix
        name = name.split(_CLASS_MARK)[-1]
        return _DIGITS.sub("*", name) if self.fold else name

    @staticmethod
    def name_in_trace(name: str) -> str:
        return name.split(_CLASS_MARK)[0]

    def globs_fitting(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(
            glob for glob, _ in self.rules if any(_suffix_if_fits(name, glob) is not None for name in names)
        )

    def renamed_collectives(self, names: Collection[str], is_collective: Callable[[str], bool]) -> list[str]:
        """Globs for the new names that only collectives have. Without them, a wait would pass for work."""
        collectives = {self.name(name) for name in names if is_collective(name)}
        collectives -= {self.name(name) for name in names if not is_collective(name)}
        return sorted(escape(name) for name in collectives if not is_collective(name))

    def selects(self, glob: str, name: str) -> bool:
        """Whether a glob fits a range's name in the trace, or the name that it has in this view."""
        return any(fits(each, glob) for each in (*name.split(_CLASS_MARK), self.name(name)))


def _suffix_if_fits(name: str, glob: str) -> str | None:
    """A backward range follows its forward range, and keeps the suffix that tells them apart."""
    for each in name.split(_CLASS_MARK):
        if each.endswith(BACKWARD) and fits(each.removesuffix(BACKWARD), glob):
            return BACKWARD
        if fits(each, glob):
            return ""
    return None
