"""Tells capture mode about torch's profiler and autograd's threads, however a graph is captured."""

from __future__ import annotations

from functools import partial

from rangesvc.graphs import Engine, Profiler, register_engine, register_profiler
from rangesvc.torch import compat


def install() -> None:
    if compat.has("replay markers"):
        is_recording = partial(getattr, *compat.home("is_profiling"))
        # `record_function` goes through the dispatcher, and the fast event is an operator's.
        register_profiler(Profiler(is_recording, compat.begin_annotation, compat.end_annotation))
    if compat.has("autograd's threads"):
        _, entry_name = compat.home("run_backward")
        register_engine(Engine(compat.AUTOGRAD_THREAD_PREFIX, entry_name, _is_in_backward))


def _is_in_backward() -> bool:
    return bool(compat.backward_task_id() != -1)
