"""Objects by their ids, for as long as they live. weakref's own tables run Python for every look-up."""

from __future__ import annotations

import weakref
from typing import TypeVar

_Object = TypeVar("_Object")


class Living(dict[int, "weakref.ref[_Object]"]):
    def add(self, item: _Object) -> None:
        key = id(item)
        self[key] = weakref.ref(item, lambda _: self.pop(key, None))

    def objects(self) -> list[_Object]:
        return [item for reference in list(self.values()) if (item := reference()) is not None]
