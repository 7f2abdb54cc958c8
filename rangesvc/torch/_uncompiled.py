"""Keeps Dynamo from compiling our own frames, which it meets when it runs code after a graph break."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame  # in C, so the slow torch._dynamo is not imported

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SKIP, _DEFAULT = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT


def passes_through(function: _Function) -> _Function:
    """Dynamo leaves this frame alone, and still compiles what it calls."""
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(_SKIP, _DEFAULT))
    return function


def uncompiled(function: _Function) -> _Function:
    """Dynamo leaves this frame alone, and all that it calls."""
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))
    return function
