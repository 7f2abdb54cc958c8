"""Numbers the steps, and opens and shuts the window of `RANGE_STEPS`."""

from __future__ import annotations

from _thread import RLock

from rangesvc import _core
from rangesvc._runtime import hooks
from rangesvc._runtime.holding import SignalsHeld
from rangesvc._runtime.route import tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc._runtime.annotator import ActivityAnnotator


class StepWindow:
    def __init__(self) -> None:
        self.is_open = True
        self.has_bounds = False
        self._lock = RLock()
        self._bounds: tuple[int, int | None] | None = None
        self._next_step = 0
        self._position = 0  # the step that is running, or the one that comes next once the window is over
        self._told: list[ActivityAnnotator] = []

    def apply(self, bounds: tuple[int, int | None] | None, backends: list[ActivityAnnotator]) -> None:
        """Take new settings. Backends hear of the window only if there is one."""
        with self._lock:
            self._bounds, self.has_bounds = bounds, bounds is not None
            self._move_to(self._position)
            if bounds is None:
                return
            for backend in backends:
                if backend.listening and not any(backend is told for told in self._told):
                    self._told.append(backend)
                    tell(backend, "resume" if self.is_open else "pause")

    def release(self, backend: ActivityAnnotator) -> None:
        self._told = [told for told in self._told if told is not backend]

    def begin_step(self) -> int:
        with self._lock:
            number = self._next_step
            self._next_step += 1
            self._move_to(number)
        for listener in hooks.on_step_edge:  # outside the lock: a listener may change the backends
            listener(number, False)
        return number

    def end_step(self, number: int) -> None:
        with self._lock:
            if self._bounds is not None and number + 1 == self._bounds[1]:
                self._move_to(max(number + 1, self._position))
        for listener in hooks.on_step_edge:
            listener(number, True)

    def withdraw_step(self, number: int) -> None:
        """Give back the number of a step that found no data."""
        with self._lock:
            if self._next_step == number + 1:
                self._next_step = number
                if self._bounds is not None and number == self._bounds[0] > 0:
                    self._move_to(number - 1)  # that step never came, so it opens no window

    def count_afresh(self) -> None:
        """What has been counted so far were not the program's real steps."""
        with self._lock:
            self._next_step = 0
            self._move_to(0)

    def after_fork(self) -> None:
        self._lock = RLock()
        self._told = []

    def _move_to(self, position: int) -> None:
        self._position = position
        start, stop = self._bounds or (0, None)
        is_open = start <= position and (stop is None or position < stop)
        if is_open != self.is_open:
            with SignalsHeld():
                self.is_open = is_open
                _core.set_collecting(is_open)
                for backend in self._told:
                    tell(backend, "resume" if is_open else "pause")
