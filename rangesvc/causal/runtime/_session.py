"""Runs experiments inside the program that `rangesvc causal run` started."""

from __future__ import annotations

import atexit
import json
import os
import threading
from _thread import RLock
from collections.abc import Callable

from rangesvc import _runtime
from rangesvc._runtime import Activity, ActivityAnnotator, clean_text
from rangesvc._util import current_rank, warn_once
from rangesvc.causal.runtime import _blocking, _limits
from rangesvc.causal.runtime._clock import Clock
from rangesvc.causal.runtime._coz_writer import CozWriter
from rangesvc.causal.runtime._delays import Delays, ThreadTime
from rangesvc.causal.runtime._experiments import Experiments, Plan, Result
from rangesvc.causal.runtime._seen import SEEN_VARIABLE, add_seen


class _Local(threading.local):
    time: ThreadTime | None = None
    #: Set while we account or wait: a signal handler, a finaliser or a lock inside a join can re-enter.
    is_busy = False


class Runtime(ActivityAnnotator):
    name = "causal"

    def __init__(self, plan: Plan, clock: Clock) -> None:
        self._delays = Delays(clock)
        self._writer = CozWriter(plan.output)
        self._experiments = Experiments(plan, self._delays, self._report)
        self._local = _Local()
        self._progress_lock = RLock()
        self._is_running = True
        self._has_start_end_range = False
        #: As of the first progress point: imports and set-up run children that do not matter.
        self._ended_children: object = None

    def _thread(self) -> ThreadTime:
        if self._local.time is None:
            self._local.time = self._delays.new_thread()
        return self._local.time

    def checkpoint(self, change: Callable[[ThreadTime], object] | None = None, sleep_ns: int = 0) -> float:
        """Pay what this thread owes, then make the `change`. Return the thread's delay."""
        local = self._local
        if local.is_busy or not self._is_running:
            return 0.0
        local.is_busy = True
        try:
            thread = self._thread()
            try:
                self._delays.settle(thread)
                if change:
                    change(thread)
            finally:
                self._delays.resume(thread, sleep_ns)
            return thread.delay
        finally:
            local.is_busy = False

    def pay(self) -> float:
        """A checkpoint that changes nothing. Locks call this often, so it is quick when nothing is owed."""
        thread = self._local.time
        return thread.delay if thread and self._delays.is_square(thread) else self.checkpoint()

    def wait(self, block: Callable[[], float | None]) -> bool:
        """`block` returns the delay of the thread that ended the wait, or None if the time ran out."""
        waker_delay: list[float | None] = []

        def blocked(thread: ThreadTime) -> None:
            start = self._delays.clock.now()
            waker_delay.append(block())
            waited = self._delays.clock.now() - start
            if waker_delay[0] is None:
                self._delays.time_out(thread, waited)
            else:
                self._delays.wake(thread, waited, waker_delay[0])

        self.checkpoint(blocked)
        return (waker_delay[0] if waker_delay else block()) is not None

    def progress(self, name: object) -> None:
        def visit(thread: ThreadTime) -> None:
            with self._progress_lock:
                self._ended_children = self._ended_children or _limits.ended_children()
                self._experiments.visit(clean_text(name), self._delays.now(thread))

        self.checkpoint(visit)

    def _report(self, result: Result) -> None:
        self._writer.add(result)
        if self._writer.experiments.bit_count() == 1:  # ever more rarely
            _limits.warn_of_what_is_not_covered(self._ended_children)

    def prepare(self, activity: Activity) -> tuple[str]:
        return (f"{activity.domain}:{activity.name}" if activity.domain else activity.name,)

    def push(self, name: str, /) -> None:
        self._experiments.entered(name)
        self.checkpoint(lambda thread: thread.ranges.append(name))

    def pop(self, name: str, /) -> None:
        def leave(thread: ThreadTime) -> None:
            if name in thread.ranges:
                thread.ranges.remove(name)

        self.checkpoint(leave)

    def start(self, name: str, /) -> None:
        self._has_start_end_range = True
        _limits.warn_of_start_end_range()

    def end(self, name: str, handle: None, /) -> None:
        pass

    def mark(self, name: str, /) -> None:
        pass

    def stop(self) -> None:
        self._is_running = False
        self._delays.choose(None, 0)

    def close(self) -> None:
        if self._is_running:
            self.stop()
            self._writer.finish()

    def tell_what_was_seen(self, path: str, pid: int) -> None:
        if os.getpid() == pid:  # a forked child makes no experiments
            seen = self._experiments.seen()
            seen.has_start_end_range = self._has_start_end_range
            add_seen(path, seen)


def start(plan: str) -> Runtime:
    """`plan` is a `Plan` as JSON. Locks that exist already are not seen, so this runs at import."""
    runtime = Runtime(Plan(**json.loads(plan)), Clock())
    _blocking.install(runtime)
    _runtime.keep_extra(runtime)
    _runtime.hooks.on_progress.append(runtime.progress)
    os.register_at_fork(after_in_child=runtime.stop)
    if path := os.environ.get(SEEN_VARIABLE):
        atexit.register(runtime.tell_what_was_seen, path, os.getpid())
    if current_rank() is not None:
        warn_once(
            "causal ranks", "experiments cannot delay other ranks, so waits for them distort the gains."
        )
    return runtime
