"""`steps(loader)`: a step for each item, epoch after epoch."""

from __future__ import annotations

import sys
from _operator import length_hint
from _weakref import ref

from rangesvc import _core
from rangesvc._runtime import hooks
from rangesvc._runtime.stepping import Step
from rangesvc._util import END_OF_DATA, raise_if_interruption, warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable
    from typing import Any, Protocol, TypeVar

    Item = TypeVar("Item")
    Item_co = TypeVar("Item_co", covariant=True)

    class StepsOf(Protocol[Item_co]):
        def __iter__(self) -> StepsOf[Item_co]: ...
        def __next__(self) -> Item_co: ...
        def __len__(self) -> int: ...
        def __getattr__(self, name: str) -> Any: ...


_EXHAUSTED: Any = object()


def steps(iterable: Iterable[Item]) -> StepsOf[Item]:
    """Yield each item inside a "step" range, with a "fetch" range for the wait for the item.

    The result can be iterated as often as `iterable` can, and has its length and its attributes.
    """
    kind = type(iterable)
    method = getattr(kind, "__iter__", None)
    if method is None:
        iter(iterable)  # raises, unless it is a sequence
    # An iterator written in Python may rewind in its `__iter__`.
    is_one_shot = hasattr(kind, "__next__") and not hasattr(method, "__code__")
    made: Any
    if hasattr(kind, "__len__"):
        made = _SizedSteps(iterable)
    else:
        made = _Loop(_Pass(iterable).run()) if is_one_shot else _Steps(iterable)
    return made  # type: ignore[no-any-return]


class _Pass:
    """One time through the source. Several loops can take turns at it."""

    def __init__(self, source: Iterable[Any]) -> None:
        self.iterator = iter(source)
        self.could_restart = self.iterator is not source
        self.length = expected_length(source, self.iterator)
        self.taken = 0
        self.times_continued = 0
        self.is_over = False

    def run(self) -> Generator[Any, None, None]:
        current = Step()
        try:
            while not self.is_over:
                # In a list so that it can be yielded with no reference left here: a batch may fill the GPU.
                fetched: list[Any] = []
                # At the likely end, no tool should see a step begin.
                if self.taken == self.length and not self._take(fetched):
                    return
                with current:
                    if not fetched and not self._fetch(fetched):
                        current.withdraw()
                        return
                    yield fetched.pop()
        finally:
            current.__exit__()  # Python 3.10 lets a signal's handler raise just before `with` would

    def _take(self, into: list[Any]) -> bool:
        self.is_over = True  # stays so if the source raises
        item = next(self.iterator, _EXHAUSTED)
        if item is _EXHAUSTED:
            self.iterator = iter(())
            return False
        self.is_over = False
        self.taken += 1
        into.append(item)
        return True

    def _fetch(self, into: list[Any]) -> bool:
        with _core.annotate("fetch") as scope:
            if self._take(into):
                return True
            _core.mark(END_OF_DATA)  # a vendor's tool cannot take a range back
            _core.discard(scope)
            return False


def expected_length(iterable: object, iterator: object) -> int:
    """How many items are likely to come, or -1."""
    # An iterator that can tell has the last word. A DataLoader's declines for an IterableDataset, and
    # len() of that loader would make it warn later.
    can_tell = hasattr(type(iterator), "__len__") or hasattr(type(iterator), "__length_hint__")
    try:
        return length_hint(iterator if can_tell else iterable, -1)
    except Exception as error:
        raise_if_interruption(error)
        return -1


class _Loop(_core.Closing):
    """Acts as its generator. The open step ends as soon as this is dropped, as by `break`."""

    def send(self, value: None) -> Any:
        return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        return self._generator.throw(*error)

    def close(self) -> None:
        self._generator.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


class _Steps:
    """A loader to `for`, and a generator to `next`. The source is not touched until either comes."""

    __slots__ = ("__weakref__", "_held", "_is_closed", "_latest", "_pass", "_source")

    def __init__(self, source: Any) -> None:
        self._source = source
        self._pass: _Pass | None = None
        self._latest: Callable[[], _Loop | None] | None = None  # weak, so that a `break` ends the step
        self._held: _Loop | None = None  # the loop that `next` drives
        self._is_closed = False

    def __iter__(self) -> Any:
        caller = sys._getframe().f_back
        module = caller.f_globals.get("__name__") if caller else None
        if self._is_closed or module in hooks.iterability_checkers:
            return iter(())
        current = self._pass
        if current is not None and (current.taken or current.is_over):
            # A loop that knows the length never asks for the item after the last.
            is_finished = current.is_over or current.taken == current.length
            if module in hooks.epoch_starters or (is_finished and current.times_continued < 2):
                self._drop_pass()
            elif is_finished:  # the program takes it in slices, and stops at an empty one
                current.times_continued = 0
            else:
                current.times_continued += 1
                self._warn_of_half_pass(current)
        loop, self._held = self._loop(), None
        return loop

    def _warn_of_half_pass(self, current: _Pass) -> None:
        if current.could_restart:
            warn_once(
                "half a pass",
                f"a loop left steps() after {current.taken} items, and the next loop goes on from there. "
                "To start again each time, call steps(loader) in the `for` statement.",
            )

    def _live_loop(self) -> _Loop | None:
        return self._latest() if self._latest else None

    def _loop(self) -> _Loop:
        if self._pass is None:
            self._pass = _Pass(() if self._is_closed else self._source)
        loop = self._live_loop()
        if loop is None or loop.gi_frame is None:
            loop = _Loop(self._pass.run())
            self._latest = ref(loop)
        return loop

    def _drop_pass(self) -> None:
        if (loop := self._live_loop()) is not None:
            loop.close()
        self._pass = self._held = None

    def _own_loop(self) -> _Loop:
        self._held = self._loop()
        return self._held

    def __next__(self) -> Any:
        return next(self._own_loop())

    def send(self, value: None) -> Any:
        return self._own_loop().send(value)

    def throw(self, *error: Any) -> Any:
        self._is_closed = True
        try:
            return self._own_loop().throw(*error)
        finally:
            self._drop_pass()

    def close(self) -> None:
        self._is_closed = True
        self._drop_pass()

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("gi_") or name in ("__name__", "__qualname__"):
            return getattr(self._own_loop(), name)
        if name.startswith("__") or name in _Steps.__slots__:
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _Steps.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._source, name, value)

    def __reduce__(self) -> tuple[object, ...]:
        return steps, (self._source,)


class _SizedSteps(_Steps):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self._source)
