"""Tells autograd's threads, which add nodes for the thread in backward(), from all others."""

from __future__ import annotations

import ctypes
import sys
import threading
from types import FrameType

from rangesvc.graphs import _framework

_PR_GET_NAME = 16
_NAME_BYTES = 16
_libc = ctypes.CDLL(None)


def _thread_name() -> bytes:
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _libc.prctl(_PR_GET_NAME, name, 0, 0, 0)
    return name.value


def _called_backward(frame: FrameType | None) -> bool:
    engine = _framework.engine
    if engine is None:
        return False
    entry_name = engine.entry_name
    while frame and frame.f_code.co_name != entry_name:
        frame = frame.f_back
    return frame is not None


def is_in_backward() -> bool:
    return _framework.engine is not None and _framework.engine.is_in_backward()


def is_autograd_thread() -> bool:
    """A thread that called backward() itself is not one: it works for no other."""
    engine = _framework.engine
    if engine is None:
        return False
    if _thread_name().startswith(engine.thread_prefix):
        return True
    return engine.is_in_backward() and not _called_backward(sys._getframe())


def may_work_for_another(owner: int) -> bool:
    """Whether a thread besides `owner` is in backward(). Autograd's threads serve all callers."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # it is ours, and would form a cycle that keeps tensors alive
    return any(_called_backward(frame) for thread, frame in frames.items() if thread != owner)
