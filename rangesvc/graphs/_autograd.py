"""Tells autograd's threads, which add nodes for the thread in backward(), from all others."""

from __future__ import annotations

import ctypes
import sys
import threading
from types import FrameType

_PR_GET_NAME = 16
_NAME_BYTES = 16
_libc = ctypes.CDLL(None)


def _has_autograd_name() -> bool:
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _libc.prctl(_PR_GET_NAME, name, 0, 0, 0)
    return name.value.startswith(b"pt_autograd")


def _called_backward(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name != "_engine_run_backward":
        frame = frame.f_back
    return frame is not None


def is_in_backward() -> bool:
    task_id = getattr(sys.modules.get("torch._C"), "_current_graph_task_id", None)
    return task_id is not None and task_id() != -1


def is_autograd_thread() -> bool:
    """A thread that called backward() itself is not one: it works for no other."""
    return _has_autograd_name() or (is_in_backward() and not _called_backward(sys._getframe()))


def may_work_for_another(owner: int) -> bool:
    """Whether a thread besides `owner` is in backward(). Autograd's threads serve all callers."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # it is ours, and would form a cycle that keeps tensors alive
    return any(_called_backward(frame) for thread, frame in frames.items() if thread != owner)
