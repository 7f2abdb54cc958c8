"""Notes which range was open as autograd numbered its nodes. Each thread counts, and logs, on its own."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import Any

import torch

from rangesvc import _core
from rangesvc.torch import compat
from rangesvc.torch.compat import uncompiled

#: The key, in a node's metadata, of the log and the numbers of the outermost call that returned the node.
MADE_BY = "rangesvc.made_by"
_MAX_ENTRIES = 1 << 17


class Call:
    """One entry into a forward range. `scope` is the range for its nodes."""

    __slots__ = ("depth", "first_number", "parent", "scope")

    def __init__(self, scope: _core.Scope, parent: Call | None, first_number: int = 0) -> None:
        self.scope = scope
        self.parent: Call = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        self.first_number = first_number


OUTSIDE = Call(_core.annotate(), None)


class Log:
    """Nodes numbered from `numbers[i]` on were made inside `calls[i]`."""

    def __init__(self) -> None:
        self.numbers = [-1]
        self.calls = [OUTSIDE]
        #: Numbers whose nodes were found. A second node with one of them is another thread's.
        self.claimed: set[int] = set()

    def switch_to(self, call: Call, number: int) -> None:
        if self.numbers[-1] == number:
            self.calls[-1] = call
            return
        self.calls.append(call)
        self.numbers.append(number)
        if len(self.numbers) > _MAX_ENTRIES:
            del self.numbers[1 : _MAX_ENTRIES // 2], self.calls[1 : _MAX_ENTRIES // 2]

    def call_at(self, number: int) -> Call:
        return self.calls[bisect_right(self.numbers, number) - 1]

    def claim(self, numbers: list[int]) -> None:
        if len(self.claimed) > _MAX_ENTRIES:
            self.claimed.clear()
        self.claimed.update(numbers)

    def end_out_of_turn(self, scope: _core.Scope) -> None:
        """Tasks or generators took turns inside the range, so nothing says who made the nodes since."""
        call = self.calls[-1]
        while call.depth and call.scope is not scope:
            call = call.parent
        if call.depth:
            since = max(bisect_left(self.numbers, call.first_number), 1)
            self.calls[since:] = [call.parent] * (len(self.calls) - since)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.log = Log()


this_thread = _PerThread()


@uncompiled
def begin_forward(scope: _core.Scope) -> None:
    """Until `end_forward`, this thread's new nodes belong to `scope`."""
    log, number = this_thread.log, compat.next_node_number()
    log.switch_to(Call(scope, log.calls[-1], number), number)


@uncompiled
def end_forward(scope: _core.Scope, output: object = None) -> None:
    """Does nothing if `begin_forward` was not reached."""
    log, number = this_thread.log, compat.next_node_number()
    call = log.calls[-1]
    if call.scope is not scope:
        log.end_out_of_turn(scope)
        return
    log.switch_to(call.parent, number)
    if call.depth == 1 and number > call.first_number:
        _sign(output, log, range(call.first_number, number))


def _sign(output: Any, log: Log, numbers: range, levels: int = 2) -> None:
    """Let a backward pass on any thread find the log."""
    if isinstance(output, torch.Tensor):
        with compat.DisableTorchFunction():
            # Asking a view for its node can make a new one, which would reorder the backward pass.
            base = compat.base_of(output)
            node = (output if base is None else base).grad_fn
        if node is not None and compat.number_of(node) in numbers:
            node.metadata[MADE_BY] = (log, numbers)  # type: ignore[index]
    elif levels and isinstance(output, (tuple, list, dict)):
        for part in output.values() if isinstance(output, Mapping) else output:
            _sign(part, log, numbers, levels - 1)
