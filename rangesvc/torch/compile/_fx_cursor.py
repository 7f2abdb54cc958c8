"""The ranges that one run of a compiled graph has open."""

from __future__ import annotations

from functools import cache
from threading import get_ident

from rangesvc import _core
from rangesvc.torch.compile._fx_paths import Path, common_path

Names = tuple[tuple[str, bool], ...]


def route(here: Path, there: Path) -> tuple[int, Names]:
    """The arguments of `Cursor.move`, as constants that can stand in generated code."""
    kept = len(common_path([here, there]))
    return kept, tuple((call.name, call.backward) for call in there[kept:])


@cache
def _scope(name: str, backward: bool) -> _core.Scope:
    if backward:
        return _core.annotate(f"{name} (backward)", args={"phase": "backward"})
    return _core.annotate(name)


class Cursor:
    def __init__(self) -> None:
        self._open: list[_core.Scope] = []
        self._thread = get_ident()

    def move(self, kept: int, names: Names) -> None:
        """Close all but the outermost `kept` ranges, then open one for each name."""
        while len(self._open) > kept:
            _core.leave(self._open.pop())
        for name, backward in names:
            scope = _scope(name, backward)
            _core.enter(scope)
            self._open.append(scope)

    def close(self) -> None:
        self.move(0, ())

    def __del__(self) -> None:
        # An fx.Interpreter runs the nodes without the handler that closes ranges after an error.
        if self._open and self._thread == get_ident():
            self.close()
