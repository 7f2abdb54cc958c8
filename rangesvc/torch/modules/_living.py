"""Objects by their ids, for as long as they live. weakref's own tables run Python for every look-up."""

from __future__ import annotations

import weakref
from typing import TypeVar

Item = TypeVar("Item")


class Living(dict[int, "weakref.ref[Item]"]):
    def add(self, item: Item) -> None:
        key = id(item)
        self[key] = weakref.ref(item, lambda _: self.pop(key, None))

    def objects(self) -> list[Item]:
        return [item for reference in list(self.values()) if (item := reference()) is not None]
