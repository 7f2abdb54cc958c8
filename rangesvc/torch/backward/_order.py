"""Learns which graphs autograd runs on one thread, in the order of their nodes' numbers.

In those, a node that follows one of the same call needs no hook, and hooks are most of what a pass costs.
A graph that spans devices runs on several threads, and nothing but running it says so cheaply.
"""

from __future__ import annotations

from threading import get_ident

from rangesvc.torch.backward._forward_log import Call

_MOST_REMEMBERED = 256
_in_order: set[int] = set()


def _shape(calls: list[Call]) -> int:
    """The same for each step of a model, though every step has its own nodes and calls."""
    return hash(tuple([call.scope for call in calls]))


def is_known(calls: list[Call]) -> bool:
    """`calls` has each node's, from the lowest number up."""
    return _shape(calls) in _in_order


class Trial:
    """A pass in which every node has a hook."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._seen: list[tuple[int, Call]] = []

    def note(self, call: Call) -> None:
        self._seen.append((get_ident(), call))

    def judge(self) -> None:
        threads = {thread for thread, _ in self._seen}
        if len(threads) == 1 and [call for _, call in reversed(self._seen)] == self._calls:
            if len(_in_order) >= _MOST_REMEMBERED:
                _in_order.clear()
            _in_order.add(_shape(self._calls))
