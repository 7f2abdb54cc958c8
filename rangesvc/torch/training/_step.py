"""The range of a step that we guess at, and may have to take back."""

from __future__ import annotations

from rangesvc import _core
from rangesvc._runtime import progress, window

_NO_DIGITS = str.maketrans("", "", "0123456789")


class GuessedStep:
    """Its number drives `RANGE_STEPS`, even where the program names its steps and this has no range."""

    def __init__(self) -> None:
        self.number: int | None = None
        #: False while an evaluation interrupts the step.
        self.is_running = False
        #: The program's ranges, such as "data", that hold a step's first call and end before the step does.
        self.openers: set[str] = set()
        self._scope: _core.Scope | None = None
        self._outer: list[_core.Scope] = []
        self._last: _core.Scope | None = None
        self._open_at_last_end: list[_core.Scope] = []
        self._is_named_by_the_program = False

    def begin(self) -> None:
        """Or go on, after a pause."""
        continued, self.is_running = self.number is not None, True
        if not continued:
            self.number = window.begin_step()
        self._open(continued)

    def is_opened_by(self, scope: _core.Scope) -> bool:
        return _name(scope).translate(_NO_DIGITS) in self.openers

    def make_room(self) -> None:
        """Look at the program's own ranges, at a moment that is certainly inside a step."""
        scopes = _core.open_scopes()
        if self._scope is None or scopes == [self._scope]:
            return
        if any(scope is not self._scope and _name(scope) == "step" for scope in scopes):
            self._is_named_by_the_program = True
            _core.retract(self._scope)  # later, since ending it now would split the program's step
            self._scope = None
        elif self._scope not in scopes:  # a range below it has ended, so the core has discarded it
            ended = [scope for scope in self._outer if scope not in scopes]
            if (
                ended and ended[0] not in self._open_at_last_end
            ):  # else it holds whole steps, as an epoch does
                self.openers.add(_name(ended[0]).translate(_NO_DIGITS))
            self._open(continued=False)

    def pause(self) -> None:
        self._close(keep=True)

    def end(self) -> None:
        number, self.number = self.number, None
        if number is not None:
            self._close(keep=True)
            self._open_at_last_end = _core.open_scopes()
            window.end_step(number)
            progress("step")

    def withdraw(self) -> None:
        number, self.number = self.number, None
        if number is not None:
            self._close(keep=False)
            window.withdraw_step(number)

    def _open(self, continued: bool) -> None:
        if not self._is_named_by_the_program:
            _core.settle(self._last)
            self._outer = _core.open_scopes()
            self._scope = _core.annotate("step", payload=self.number, args={"step": self.number})
            (_core.enter_continued if continued else _core.enter)(_core.tentative(self._scope))

    def _close(self, keep: bool) -> None:
        scope, self._scope, self.is_running = self._scope, None, False
        if scope is not None:
            self._last = scope
            (_core.confirm if keep else _core.discard)(scope)


def _name(scope: _core.Scope) -> str:
    return scope.message if type(scope.message) is str else ""
