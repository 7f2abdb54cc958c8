"""The range of a step that we guess at, and may have to take back."""

from __future__ import annotations

from rangesvc import _core
from rangesvc._runtime import progress, window


class GuessedStep:
    """Never splits a range of the program's. Its number drives `RANGE_STEPS` even when it has no range."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._scope: _core.Scope | None = None
        self._span: _core.Span | None = None
        self._is_paused = False
        self._begins_inside_a_part = False
        self._is_named_by_the_program = False

    def begin(self) -> None:
        """Or go on, with a step that has begun."""
        if self.number is None:
            self.number = window.begin_step()
            self._open(continued=False)
        elif self._is_paused:
            self._open(continued=True)

    def make_room(self) -> None:
        """Look at the program's own ranges, at a moment that is certainly inside a step."""
        if self._scope is None:
            return
        scopes = _core.open_scopes()
        if len(scopes) == 1 and scopes[0] is self._scope:
            return
        if any(scope is not self._scope and _is_step(scope) for scope in scopes):
            self._is_named_by_the_program = True
            self._close(keep=False)
        elif self._scope not in scopes:
            # It began in a range such as "data", and went when that ended. A start/end range can outlast one.
            self._begins_inside_a_part = True
            self._scope = None
            self._open(continued=False)

    def pause(self) -> None:
        self._close(keep=True)
        self._is_paused = True

    def end(self) -> None:
        number, self.number = self.number, None
        if number is not None:
            self._close(keep=True)
            window.end_step(number)
            progress("step")

    def withdraw(self) -> None:
        number, self.number = self.number, None
        if number is not None:
            self._close(keep=False)
            window.withdraw_step(number)

    def _open(self, continued: bool) -> None:
        self._is_paused = False
        if self._is_named_by_the_program:
            return
        scope = _core.annotate("step", payload=self.number, args={"step": self.number})
        if not self._begins_inside_a_part:
            self._scope = _core.tentative(scope)
            (_core.enter_continued if continued else _core.enter)(scope)
        elif not continued:
            self._span = _core.enter_span(scope)

    def _close(self, keep: bool) -> None:
        scope, span, self._scope, self._span = self._scope, self._span, None, None
        if scope is not None:
            (_core.confirm if keep else _core.retract)(scope)
        elif span is not None:
            (_core.leave_span if keep else _core.discard_span)(span)


def _is_step(scope: _core.Scope) -> bool:
    return type(scope.message) is str and scope.message == "step"
