"""Paths of range names, as a tree of small integers."""

from __future__ import annotations

from collections.abc import Iterable

ROOT = 0


class PathTree:
    """A path's id is always greater than its parent's. `ROOT` is the empty path."""

    def __init__(self) -> None:
        self.parent = [ROOT]
        self.name = [""]
        self.depth = [0]
        self._children: dict[tuple[int, str], int] = {}

    def __len__(self) -> int:
        return len(self.parent)

    def child(self, parent: int, name: str) -> int:
        path = self._children.get((parent, name))
        if path is None:
            path = self._children[parent, name] = len(self.parent)
            self.parent.append(parent)
            self.name.append(name)
            self.depth.append(self.depth[parent] + 1)
        return path

    def extend(self, path: int, names: Iterable[str]) -> int:
        for name in names:
            path = self.child(path, name)
        return path

    def deepest(self, path: int, names: Iterable[str]) -> int:
        """Follow `names` from `path` for as long as the tree has them."""
        for name in names:
            if (path, name) not in self._children:
                break
            path = self._children[path, name]
        return path

    def names(self, path: int) -> tuple[str, ...]:
        names = []
        while path != ROOT:
            names.append(self.name[path])
            path = self.parent[path]
        return tuple(reversed(names))
