"""A limit on names that a vendor's library never frees."""

from __future__ import annotations

from rangesvc._util import warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_CHARACTERS_PER_SLOT = 128


class NameTable:
    """Makes the vendor's object for each name once, until `slots` are used. A long name takes several."""

    def __init__(self, what: str, slots: int) -> None:
        self._what = what
        self._free_slots = slots
        self._made: dict[object, Any] = {}

    def get(self, name: str, make: Callable[[str], T], scope: object = None) -> T | None:
        """The object for `name` within `scope`, or None for a new name when the table is full."""
        key = name if scope is None else (scope, name)
        made: T | None = self._made.get(key)
        if made is not None:
            return made
        if self._free_slots <= 0:
            warn_once(
                self._what,
                f"there are too many distinct {self._what}, which the vendor's library never frees, so "
                f"new ones are left out, from {name!r} on. Keep values that vary out of them.",
            )
            return None
        self._free_slots -= 1 + len(name) // _CHARACTERS_PER_SLOT
        kept: T = self._made.setdefault(key, make(name))
        return kept
