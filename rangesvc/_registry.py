"""Finds backends by name, and decides what `auto` means."""

from __future__ import annotations

import sys
from importlib import import_module

from rangesvc._annotator import ActivityAnnotator
from rangesvc._rank import current_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rangesvc._settings import Backend, Settings

_TOOL_BACKENDS = ("nvtx", "rocm", "itt")
_BUILT_IN = (*_TOOL_BACKENDS, "torch", "trace", "noop")
_ENTRY_POINT_GROUP = "rangesvc.backends"
_SETTING_TAKEN = {"trace": "output", "rocm": "roctx_library"}


def _load(name: str) -> Any:
    if name in _BUILT_IN:
        return import_module(f"rangesvc.backends.{name}").Annotator
    from importlib.metadata import entry_points

    registered = {entry.name.lower(): entry for entry in entry_points(group=_ENTRY_POINT_GROUP)}
    if name not in registered:
        known = ", ".join(("auto", *_BUILT_IN, *registered))
        raise ValueError(f"there is no backend {name!r}: choose from {known}")
    return registered[name].load()


def detected_tools() -> dict[str, str]:
    """The tools that launched this process, by the name of the backend that serves each."""
    return {name: tool for name in _TOOL_BACKENDS if (tool := _load(name).detect_tool())}


def _automatic(settings: Settings) -> list[Backend]:
    profiler = sys.modules.get("rangesvc.torch._profiler")
    recording = getattr(profiler, "gate", {}).get("recording", False)
    return [*detected_tools(), *["trace"] * bool(settings.output), *["torch"] * recording]


def resolve(settings: Settings) -> tuple[Backend, ...]:
    """The backends that `settings` ask for in this process, each once."""
    if settings.disable or not settings.selects(current_rank()):
        return ()
    chosen: list[Backend] = []
    for backend in settings.backend:
        meant = _automatic(settings) if backend == "auto" else [backend]
        chosen += [each for each in meant if each not in chosen]
    return tuple(chosen)


def arguments_for(backend: Backend, settings: Settings) -> tuple[object, ...]:
    """What the backend is made from. While these stay the same, `configure` keeps the instance."""
    if isinstance(backend, str) and backend in _SETTING_TAKEN:
        return (getattr(settings, _SETTING_TAKEN[backend]),)
    return ()


def create(backend: Backend, settings: Settings) -> ActivityAnnotator:
    source = _load(backend) if isinstance(backend, str) else backend
    instance = source if isinstance(source, ActivityAnnotator) else source(*arguments_for(backend, settings))
    if not isinstance(instance, ActivityAnnotator):
        raise ValueError(f"the backend {backend!r} is not an ActivityAnnotator")
    return instance


def name_of(backend: ActivityAnnotator) -> str:
    return backend.name or type(backend).__name__
