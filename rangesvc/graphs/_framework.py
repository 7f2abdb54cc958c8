"""What a framework such as torch registers with capture mode. Until it does, there is no such thing."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Profiler(NamedTuple):
    """A profiler that must hear of each replay, whichever backends are in use."""

    is_recording: Callable[[], bool]
    begin: Callable[[str], object]  # given the marker's name; `end` gets its result
    end: Callable[[object], None]


class Engine(NamedTuple):
    """An autograd engine, whose threads add nodes for the thread that called backward()."""

    thread_prefix: bytes  # of its threads' names in the operating system
    entry_name: str  # of the Python function through which each backward() passes
    is_in_backward: Callable[[], bool]  # whether this thread is running a node


profiler: Profiler | None = None
engine: Engine | None = None


def register_profiler(given: Profiler) -> None:
    global profiler
    profiler = given


def register_engine(given: Engine) -> None:
    global engine
    engine = given
