"""Runs as any Python starts under `--torch` or `--modules`. It waits for the program to import torch."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

_WANTED = os.environ.get("RANGE_RUN_ATTACH", "").split(",")


class _TorchWatcher:
    """Imports rangesvc no sooner than torch, since a script may set its variables or its path first."""

    has_seen_torch = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or self.has_seen_torch:
            return None
        self.has_seen_torch = True
        try:
            from rangesvc._util import when_imported
        except ImportError:
            sys.stderr.write(f"rangesvc: no ranges, because {sys.executable} cannot import rangesvc\n")
            return None
        when_imported("torch", _annotate)
        return find_spec(name)  # afresh, through the finder that `when_imported` has added


def _annotate(torch: object) -> None:
    if "modules" in _WANTED:
        import_module("rangesvc.torch.modules").annotate_every_model()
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
    sys.meta_path.insert(0, _TorchWatcher())
    _run_the_hidden_sitecustomize()
