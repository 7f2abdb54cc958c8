"""Gives each task a stack of ranges of its own. A task is asyncio's, trio's or a greenlet.

The core asks only after a switch of context, which every step of a task begins with.
"""

from __future__ import annotations

import sys
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Literal

    from rangesvc._core import Span

    #: A task's open ranges. True in a notebook's cell, which uses the thread's as a script does.
    Stack = list[Span] | Literal[True]

# By the ids of a task and a greenlet, as either can run inside the other. Weak references remove an entry
# before an id can be used again.
_stacks: dict[tuple[int, int], tuple[Stack, list[object]]] = {}


def running_stack() -> Stack | None:
    """No library is asked in a way that raises, which would be slow. Each may be half imported."""
    greenlet = _running_greenlet() if "greenlet" in sys.modules else None
    task = _running_asyncio_task()
    stack = _stack_of(task, greenlet)
    if (task is None or stack is True) and (trio_task := _running_trio_task()) is not None:
        return _stack_of(trio_task, greenlet)
    return stack


def running_task_spans() -> list[Span] | None:
    stack = running_stack()
    return None if stack is True else stack


def _running_asyncio_task() -> object:
    asyncio: Any = sys.modules.get("asyncio")
    loop = asyncio._get_running_loop() if hasattr(asyncio, "current_task") else None
    return None if loop is None else asyncio.current_task(loop)


def _running_trio_task() -> object:
    state = getattr(sys.modules.get("trio._core._run"), "GLOBAL_RUN_CONTEXT", None)
    return getattr(state, "task", None)


def _running_greenlet() -> object:
    """None in a thread's main greenlet, which is the thread itself."""
    current = getattr(sys.modules["greenlet"], "getcurrent", None)
    greenlet = None if current is None or sys.is_finalizing() else current()
    return None if greenlet is None or greenlet.parent is None else greenlet


def _stack_of(task: object, greenlet: object) -> Stack | None:
    if task is None and greenlet is None:
        return None
    key = id(task), id(greenlet)
    entry = _stacks.get(key)
    if entry is None:
        forget = _stacks.pop
        owners = [owner for owner in (task, greenlet) if owner is not None]
        stack: Stack = True if greenlet is None and _runs_a_cell(task) else []
        entry = _stacks[key] = stack, [ref(owner, lambda _: forget(key, None)) for owner in owners]
    return entry[0]


def _runs_a_cell(task: Any) -> bool:
    """Whether this is a kernel's own task, or one that executes source text as a kernel does."""
    if "ipykernel" not in sys.modules or not hasattr(task, "get_coro"):
        return False
    outermost = getattr(task.get_coro(), "cr_frame", None)
    if outermost is None:
        return False
    if str(outermost.f_globals.get("__name__")).startswith(("ipykernel.", "IPython.")):
        return True
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith("<"):
            return True
        frame = frame.f_back
    return False
