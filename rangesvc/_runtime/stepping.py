"""The range of one step."""

from __future__ import annotations

import sys
from _operator import methodcaller

from rangesvc import _core
from rangesvc._runtime import hooks
from rangesvc._runtime.service import activate, window
from rangesvc._util import CUT_SHORT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager


def progress(name: str = "progress") -> None:
    """Note that one unit of useful work is done. Causal experiments measure the rate of these."""
    for listener in hooks.on_progress:
        listener(name)


class Step:
    def __init__(self) -> None:
        self._open: list[_core.Scope] = []
        self._leave: Callable[[], object] = tuple  # ends the innermost range, and runs no Python
        self._earlier_error = 0  # the id of the exception that was being handled as the step began

    def __enter__(self) -> int:
        activate()
        for listener in hooks.on_step:
            listener()
        self._earlier_error = id(sys.exc_info()[1])
        number = window.begin_step()
        scope = _core.annotate("step", payload=number, args={"step": number})
        try:
            self._open += [scope]  # unlike a call, this cannot be interrupted
            self._leave = scope.__exit__
            scope.__enter__()
        except BaseException:
            self.__exit__()
            raise
        return number

    def _note_error(self) -> None:
        error = sys.exc_info()[1]
        is_break = type(error) is GeneratorExit and not error.args
        if error is not None and self._open and id(error) != self._earlier_error and not is_break:
            _core.mark(CUT_SHORT)

    def _finish(self) -> None:
        if self._open:
            window.end_step(self._open[-1].payload)
            self._forget()
            progress("step")

    __exit__ = _core.in_turn(_note_error, methodcaller("_leave"), _finish)

    def withdraw(self) -> None:
        scope = self._open[-1]
        _core.discard(scope)
        self._forget()
        window.withdraw_step(scope.payload)

    def _forget(self) -> None:
        del self._open[-1]
        self._leave = self._open[-1].__exit__ if self._open else tuple


def step() -> AbstractContextManager[int, None]:
    """A "step" range, for a loop that isn't yours. Entering it gives the step's number."""
    return Step()
