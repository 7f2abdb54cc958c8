"""Ranges for the steps of a loop."""

from __future__ import annotations

from _operator import length_hint

from rangesvc import _core
from rangesvc._runtime import hooks
from rangesvc._runtime.service import activate, window
from rangesvc._util import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from contextlib import AbstractContextManager
    from typing import Any, TypeVar

    Item = TypeVar("Item")

_EXHAUSTED: Any = object()


def progress(name: str = "progress") -> None:
    """Note that one unit of useful work is done. Causal experiments measure the rate of these."""
    for listener in hooks.on_progress:
        listener(name)


class Step:
    def __init__(self) -> None:
        self._open: list[tuple[int, _core.Scope]] = []

    def __enter__(self) -> int:
        activate()
        number = window.begin_step()
        scope = _core.annotate("step", payload=number, args={"step": number})
        self._open.append((number, scope))
        scope.__enter__()
        return number

    def __exit__(self, *exc_info: object) -> None:
        if self._open:
            number, scope = self._open.pop()
            scope.__exit__()
            window.end_step(number)
            progress("step")

    def withdraw(self) -> None:
        number, scope = self._open.pop()
        _core.discard(scope)
        window.withdraw_step(number)


def step() -> AbstractContextManager[int, None]:
    """A "step" range, for a loop that isn't yours. Entering it gives the step's number."""
    return Step()


def steps(iterable: Iterable[Item]) -> Iterator[Item]:
    """Yield each item inside a "step" range, with a "fetch" range for the wait for the item."""
    iterator = iter(iterable)
    return _run_steps(iterator, _expected_length(iterable, iterator))


def _expected_length(iterable: object, iterator: object) -> int:
    """How many items are likely to come, or -1."""
    # An iterator that can tell has the last word. A DataLoader's declines for an IterableDataset, and
    # len() of that loader would make it warn later.
    can_tell = hasattr(type(iterator), "__len__") or hasattr(type(iterator), "__length_hint__")
    try:
        return length_hint(iterator if can_tell else iterable, -1)
    except Exception as error:
        raise_if_interruption(error)
        return -1


def _run_steps(iterator: Iterator[Item], expected: int) -> Iterator[Item]:
    current = Step()
    while True:
        # Held in a list so that it can be yielded with no reference left here: a batch may fill the GPU.
        fetched: list[Item] = []
        if expected == 0:  # most likely the end, so no tool should see a step begin
            fetched.append(next(iterator, _EXHAUSTED))
            if fetched[0] is _EXHAUSTED:
                return
        expected -= 1
        with current:
            if not fetched and not _fetch(iterator, fetched):
                current.withdraw()
                return
            yield fetched.pop()


def _fetch(iterator: Iterator[Item], into: list[Item]) -> bool:
    with _core.annotate("fetch") as scope:
        into.append(next(iterator, _EXHAUSTED))
        if into[0] is not _EXHAUSTED:
            return True
        _core.mark("end of data")  # a vendor's tool cannot take a range back
        _core.discard(scope)
        return False
