"""Makes the program's signal handlers wait while we do something rare that must not stop half way."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys
from _thread import allocate_lock, get_ident, start_new_thread

from rangesvc import _core
from rangesvc._util import raise_if_interruption, warn_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_PATIENCE_S = 0.5


class SignalsHeld:
    """Handlers run when the block ends, or sooner if it stalls.

    A guard on our own `except` is not enough for an import: `importlib` and `os.path` catch OSError too.
    A signal mask would not do either, since any other thread can receive the signal.
    """

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._waiting: list[int] = []
        self._is_holding = False
        self._running = allocate_lock()

    def __enter__(self) -> None:
        self._running.acquire()
        try:
            for number in range(1, _signal.NSIG):
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _core.swap_handler(_signal.signal, number, self)
            self._is_holding = True
        except BaseException as error:
            self._put_back()
            raise_if_interruption(error)
            if not isinstance(error, ValueError):  # which says that no handler runs in this thread
                raise

    def __exit__(self, *exc_info: object) -> None:
        try:
            self._put_back()
        finally:
            self._is_holding = False
            self._running.release()
            self._deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self._is_holding:
            self._handlers[number](number, frame)
        elif number not in self._waiting:
            self._waiting.append(number)
            try:
                start_new_thread(self._give_up_if_stalled, (get_ident(),))
            except RuntimeError as error:  # no thread can start, so nothing could end a stall
                raise_if_interruption(error)
                self._is_holding = False
                self._deliver()

    def _put_back(self) -> None:
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) is self:
                _core.swap_handler(_signal.signal, number, handler)

    def _take(self) -> int | None:
        try:
            return self._waiting.pop(0)
        except IndexError:
            return None

    def _deliver(self) -> None:
        if taken := self._take():
            try:
                self(taken, sys._getframe())
            finally:
                self._deliver()

    def _give_up_if_stalled(self, main_thread: int) -> None:
        if self._running.acquire(timeout=_PATIENCE_S):
            self._running.release()
            return
        self._is_holding = False
        while taken := self._take():
            _signal.pthread_kill(main_thread, taken)  # which also wakes a call that is blocked


warn_inside(SignalsHeld)  # `warnings` ignores whatever is raised while it looks up and prints a line
