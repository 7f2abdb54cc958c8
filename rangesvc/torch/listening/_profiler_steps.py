"""torch.profiler's `ProfilerStep#N`, which become the steps of a program that has no others."""

from __future__ import annotations

from rangesvc import _core, _runtime

PROFILER_STEP = "ProfilerStep#"

# A vendor's tool cannot take a step back, and the analysis would prefer a stray one to the real steps.
_ORIGIN = _runtime.register_origin("torch", heard_by=("torch", "nvtx", "rocm", "itt"))


class ProfilerSteps:
    """`profiler.step()` can come inside any range. Steps that cross one are given up, and never split it."""

    def __init__(self) -> None:
        self._scope: _core.Scope | None = None
        self._has_given_up = False

    def begin(self, name: str) -> None:
        digits = name.removeprefix(PROFILER_STEP)
        if self._has_given_up or self._scope is not None or not digits.isdecimal():
            return
        number = int(digits)
        scope = _core.heard_scope(_ORIGIN, "ProfilerStep", None, None, None, number, {"step": number})
        self._scope = _core.tentative(scope)
        _core.enter(scope)

    def end(self) -> None:
        if self._scope is None:
            return
        if _core.open_scopes()[-1:] == [self._scope]:
            _core.confirm(self._scope)
            self._scope = None
        else:
            self.give_up()

    def give_up(self) -> None:
        scope, self._scope, self._has_given_up = self._scope, None, True
        if scope is not None:
            _core.retract(scope)
