"""Gives each asyncio task a stack of ranges of its own."""

from __future__ import annotations

import sys
from _weakref import ref

from rangesvc._util import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc._core import Span

# By the task's id. The weak reference removes the entry before the id can be used again.
_stacks: dict[int, tuple[list[Span], object]] = {}


def running_task_spans() -> list[Span] | None:
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError) as error:  # not imported, half imported, or no loop runs
        raise_if_interruption(error)
        return None
    if task is None:
        return None
    key = id(task)
    entry = _stacks.get(key)
    if entry is None:
        forget = _stacks.pop
        entry = _stacks[key] = ([], ref(task, lambda _: forget(key, None)))
    return entry[0]
