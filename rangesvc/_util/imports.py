"""Imports that wait: for the program to import a library, or for one of our names to be used."""

from __future__ import annotations

import sys
from _thread import get_ident

from rangesvc._util.signals import raise_if_interruption
from rangesvc._util.warnings import warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
_searching: set[tuple[int, str]] = set()


def when_imported(module_name: str, callback: Callable[[ModuleType], object]) -> None:
    """Call `callback(module)` once: now if the module is loaded, or else right after its import.

    A callback that fails gives a warning, and the import succeeds.
    """
    _waiting.setdefault(module_name, []).append(callback)
    if sys.modules.get(module_name) is not None:
        __import__(module_name)  # waits for another thread that is still importing it
        _run_callbacks(module_name, sys.modules[module_name])
    elif _Finder not in sys.meta_path:
        # It then stays: removing a finder makes an import in progress skip the next one.
        sys.meta_path.insert(0, _Finder)


def is_installed(package: str) -> bool:
    """Whether a top-level package could be imported. This does not import it."""
    if package in sys.modules:
        return sys.modules[package] is not None
    from importlib.util import find_spec

    return find_spec(package) is not None


def lazy_names(package: str, **homes: str) -> Callable[[str], object]:
    """A `__getattr__` for a package. Each keyword is a module in it, and the names that come from there.

    Hide it from type checkers, which would otherwise accept any name.
    """

    def find(name: str) -> object:
        for home, names in homes.items():
            if name in names.split():
                return getattr(__import__(f"{package}.{home}", fromlist=[name]), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def _run_callbacks(name: str, module: ModuleType) -> None:
    for callback in _waiting.pop(name, ()):
        try:
            callback(module)
        except Exception as error:
            raise_if_interruption(error)
            warn_once(("import", name), f"cannot attach to {name}: {type(error).__name__}: {error}")


class _Finder:
    """Finds nothing itself. It asks the other finders, and wraps the loader that they give."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        search = (get_ident(), name)
        if name not in _waiting or search in _searching:  # other hooks ask every finder too
            return None
        _searching.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            _searching.discard(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def exec_module(self, module: ModuleType) -> None:
        # The module sees, and keeps, its real loader.
        if module.__spec__ is not None and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _run_callbacks(self._name, sys.modules.get(self._name, module))
