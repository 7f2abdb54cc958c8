"""Annotate Python once, and see the ranges in whichever profiler is attached."""

from rangesvc._annotator import ActivityAnnotator

try:
    from rangesvc._core import (
        annotate,
        counter,
        end_range,
        mark,
        pop_range,
        push_range,
        start,
        start_range,
        stop,
    )
except ImportError as error:
    raise ImportError(
        f"{__path__[0]} has no C core built for this Python. A checkout in the current folder hides an "
        "installed copy: run from another folder, or build it here with `pip install -e .`"
    ) from error
from rangesvc._service import attach_to_torch as _attach_to_torch
from rangesvc._service import configure, status
from rangesvc._steps import progress, step, steps

TYPE_CHECKING = False  # `typing` takes longer to import than all of this
if TYPE_CHECKING:
    from rangesvc.trace import annotate_trace

__version__ = "0.1.0"

__all__ = [
    "ActivityAnnotator",
    "annotate",
    "annotate_trace",
    "configure",
    "counter",
    "end_range",
    "mark",
    "pop_range",
    "progress",
    "push_range",
    "start",
    "start_range",
    "status",
    "step",
    "steps",
    "stop",
]

_LAZY_MODULES = ("graphs", "testing", "torch", "trace")

_attach_to_torch()


def __getattr__(name: str) -> object:
    if name in _LAZY_MODULES:
        from importlib import import_module

        return import_module(f"{__name__}.{name}")
    if name == "annotate_trace":
        from rangesvc.trace import annotate_trace

        return annotate_trace
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
