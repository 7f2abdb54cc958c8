"""Capture mode's hooks on `torch.cuda.CUDAGraph`, which every capture and replay in torch goes through."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.graphs import UNLABELLED, Labelling, Replay, graphs_file

_Method = Callable[..., Any]


def install(module: ModuleType) -> None:
    """Patch the class in `torch.cuda.graphs`, in place: others may already hold it, or derive from it."""
    graph_class = module.CUDAGraph
    if hasattr(graph_class, "_rangesvc_marker"):
        return
    hooks = {"capture_begin": _on_begin, "capture_end": _on_end, "replay": _on_replay, "reset": _on_reset}
    originals = {name: getattr(graph_class, name) for name in hooks}
    graph_class._rangesvc_marker = None
    for name, original in originals.items():
        setattr(graph_class, name, wraps(original)(hooks[name](original)))


def _on_begin(original: _Method) -> _Method:
    def capture_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = graphs_file() is not None  # may load backends, so it precedes the capture
        result = original(self, *args, **kwargs)
        _forget(self)
        if wanted:
            self._rangesvc_labelling = _label_current_stream()
        return result

    return capture_begin


def _label_current_stream() -> Labelling | None:
    torch = sys.modules["torch"]
    torch.cuda.CUDAGraph._rangesvc_marker = UNLABELLED  # from now on, any graph could be taken for this one
    try:
        return Labelling(torch.cuda.current_stream().cuda_stream, "hip" if torch.version.hip else "cuda")
    except Exception as error:
        raise_if_interruption(error)
        warn_once("torch stream", f"a graph has no labels: {type(error).__name__}: {error}")
        return None


def _on_end(original: _Method) -> _Method:
    def capture_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        labelling = vars(self).pop("_rangesvc_labelling", None)
        if labelling is None:
            return original(self, *args, **kwargs)
        labelling.finish()  # torch destroys the graph once it has instantiated it
        result = original(self, *args, **kwargs)
        _, self._rangesvc_marker = labelling.keep()
        return result

    return capture_end


def _on_replay(original: _Method) -> _Method:
    def replay(self: Any, *args: Any, **kwargs: Any) -> Any:
        marker = self._rangesvc_marker
        if marker is None:
            return original(self, *args, **kwargs)
        with Replay(marker):
            return original(self, *args, **kwargs)

    return replay


def _on_reset(original: _Method) -> _Method:
    def reset(self: Any, *args: Any, **kwargs: Any) -> Any:
        _forget(self)
        return original(self, *args, **kwargs)

    return reset


def _forget(graph: Any) -> None:
    vars(graph).pop("_rangesvc_marker", None)
    if (labelling := vars(graph).pop("_rangesvc_labelling", None)) is not None:
        labelling.abandon()
