"""Follows this process's steps, and starts and stops the tool at the window's edges."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from rangesvc import _runtime
from rangesvc._profile._log import LOGS, Log
from rangesvc._profile._nsys import Nsys
from rangesvc._profile._tool import Tool, is_capturing_graph
from rangesvc._profile._torch import TorchProfiler
from rangesvc._util import current_rank, raise_if_interruption, warn_once, when_imported
from rangesvc.torch import sharing

_TOOLS: dict[str, type[Tool]] = {"torch": TorchProfiler, "nsys": Nsys, "rocprofv3": Tool}
_EVERY_STEP = (0, None)


def attach(variable: str) -> None:
    name, _, folder = variable.partition(":")
    settings, _ = _runtime.from_environment()
    if name not in _TOOLS or not folder or settings.steps is None:
        warn_once("profile", f"RANGE_PROFILE={variable} is ignored: it needs TOOL:FOLDER, and RANGE_STEPS")
    elif not settings.disable:
        follower = Follower(_TOOLS[name], os.path.abspath(folder), settings.steps)
        _runtime.hooks.on_step_edge.append(follower.on_step_edge)
        _runtime.hooks.on_settings.append(follower.on_settings)
        when_imported("torch.autograd.profiler", lambda _: sharing.follow(follower.on_own_profiler))
        os.register_at_fork(after_in_child=follower.after_fork)


class Follower:
    """It does nothing until a step begins, so a launcher leaves no file."""

    def __init__(self, kind: type[Tool], folder: str, window: tuple[int, int | None]) -> None:
        self._kind = kind
        self._folder = folder
        self._begin(Log(*window))

    def _begin(self, log: Log) -> None:
        self._log = log
        self._lock = threading.RLock()
        self._tool: Tool | None = None  # from its warm-up until it stops
        self._has_stepped = False
        self._first_recorded = 0
        self._this_thread = threading.local()

    def after_fork(self) -> None:
        has_parents_tool = self._tool is not None
        self._begin(Log(self._log.start, self._log.stop))
        self._log.is_over = has_parents_tool

    def on_settings(self, settings: _runtime.Settings) -> None:
        """A window that the program configures is the only one with ranges."""
        if settings.steps is not None and settings.steps != _EVERY_STEP:
            self._log.start, self._log.stop = settings.steps

    def on_step_edge(self, number: int, has_ended: bool) -> None:
        # The count starts afresh when tokens that passed for steps turn out to precede the training.
        if not self._log.is_over or (number == 0 and self._log.steps > 0 and not has_ended):
            self._guard(lambda: self._end_step(number) if has_ended else self._begin_step(number))

    def on_own_profiler(self) -> None:
        self._guard(self._give_way)

    def _guard(self, action: Callable[[], None]) -> None:
        """Nothing that goes wrong here may reach the program. The command reports it."""
        with _runtime.SignalsHeld(), self._lock:
            try:
                action()
            except Exception as error:
                raise_if_interruption(error)
                self._log.problem = str(error).partition("\n")[0] or type(error).__name__
                self._log.is_recording, self._tool, self._log.is_over = False, None, True
            if self._has_stepped:
                with suppress(OSError):
                    self._log.write(self._folder)

    def _begin_step(self, number: int) -> None:
        log = self._log
        if not self._has_stepped:
            if _is_loader_worker() or not _runtime.takes_part():
                self._log.is_over = True
                return
            self._has_stepped = True
            os.makedirs(os.path.join(self._folder, LOGS), exist_ok=True)
        if number == 0 and log.steps > 0:
            self._stop()
            log.steps, log.is_over = 0, False
        log.rank = current_rank()
        if self._is_past_the_window(number):
            self._try_to_stop()
        elif number >= log.start - 1 and not log.is_recording:
            self._approach(number)

    def _is_past_the_window(self, number: int) -> bool:
        is_spoilt = self._tool is not None and self._tool.is_spoilt
        return is_spoilt or (self._log.stop is not None and number >= self._log.stop)

    def _approach(self, number: int) -> None:
        log = self._log
        if self._kind.is_torchs and sharing.is_taken():
            log.gave_way |= number >= log.start
            return
        if is_capturing_graph():
            return
        if self._tool is None:
            self._tool = self._kind(self._folder, log)
            log.write(self._folder)  # other ranks must know of this one while the tool starts
            self._tool.warm_up()
            self._stop_at_exit()
        if number >= log.start:
            self._tool.start()
            log.is_recording, log.recorded, self._first_recorded = True, 0, number
            if self._kind.backend not in _runtime.status()["backends"]:
                log.problem = f"the {self._kind.backend} backend was not in use, so the trace has no ranges"
            if self._kind.is_torchs and threading.current_thread() is not threading.main_thread():
                self._this_thread.token = token = _Token()  # it is dropped on this thread, as that ends
                weakref.finalize(token, self._on_exit, os.getpid())

    def _stop_at_exit(self) -> None:
        # Registered only now, to run before the handlers that would end a half-made step.
        atexit.register(self._on_exit, os.getpid())
        util = sys.modules.get("multiprocessing.util")
        if util and sys.modules["multiprocessing"].parent_process():  # its forked processes skip `atexit`
            util.Finalize(None, self._on_exit, (os.getpid(),), exitpriority=0)

    def _on_exit(self, pid: int) -> None:
        if pid == os.getpid() and self._tool is not None:
            self._tool.before_exit()
            self._guard(self._finish)

    def _end_step(self, number: int) -> None:
        log = self._log
        log.steps = max(log.steps, number + 1)
        if self._is_past_the_window(number):
            return
        if self._tool is not None and log.is_recording and number >= self._first_recorded:
            self._tool.after_step(number)
            log.recorded += 1
        if number + 1 == log.stop:
            log.write(self._folder)  # other ranks may be waiting for this one
            self._try_to_stop()

    def _try_to_stop(self) -> None:
        if self._tool is None or self._tool.can_stop():
            self._finish()

    def _finish(self) -> None:
        self._log.is_over = True
        self._stop()

    def _stop(self) -> None:
        tool, self._tool = self._tool, None
        if tool is not None:
            tool.stop()
        self._log.is_recording = False

    def _give_way(self) -> None:
        log = self._log
        log.own_profiler_at = log.steps
        if not self._kind.is_torchs:
            return
        if log.is_recording:
            log.gave_way = log.stop is None or log.steps < log.stop
            log.is_over = log.recorded > 0
        if self._tool is None or self._tool.can_stop():
            self._stop()
        else:  # the program's profiler is on another thread, and takes our events
            self._tool.is_spoilt = True
            log.recorded, log.gave_way, log.is_over = 0, True, False
        _runtime.configure(steps=_EVERY_STEP)  # our window must not keep ranges from that profiler


class _Token:
    pass


def _is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None
