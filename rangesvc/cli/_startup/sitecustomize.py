"""Runs as any Python starts under `--torch`, `--modules` or `--listen`. It waits for torch or nvtx."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

_WANTED = os.environ.get("RANGE_RUN_ATTACH", "").split(",")


class _Watcher:
    """Imports rangesvc no sooner than needed, since a script may set its variables or its path first."""

    def __init__(self) -> None:
        self._awaited = {"torch", "nvtx"} if "listen" in _WANTED else {"torch"}

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self._awaited:
            return None
        self._awaited.discard(name)
        try:
            from rangesvc._util import when_imported  # rangesvc reads RANGE_LISTEN by itself
        except ImportError:
            self._awaited.clear()
            sys.stderr.write(f"rangesvc: no ranges, because {sys.executable} cannot import rangesvc\n")
            return None
        if name == "torch":
            when_imported("torch", _annotate)
        return find_spec(name)  # afresh, through the finder that `when_imported` has added


def _annotate(torch: object) -> None:
    if "modules" in _WANTED:
        import_module("rangesvc.torch.modules").annotate_every_model()
        import_module("rangesvc.torch.training").annotate_waits()
    if "torch" in _WANTED:
        import_module("rangesvc.torch").annotate_training()


def _run_the_hidden_sitecustomize() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    try:
        if find_spec(__name__):
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Watcher())
    _run_the_hidden_sitecustomize()
