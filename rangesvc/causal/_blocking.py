"""Lets experiments see where threads wait for each other.

Conditions, events, semaphores, barriers, queues and futures are all built on `threading`'s lock.
"""

from __future__ import annotations

import _thread
import queue
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rangesvc.causal._runtime import Runtime

_runtime: Runtime


class Lock:
    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._releaser_delay = 0.0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not blocking:
            return self._lock.acquire(blocking, timeout)
        _runtime.pay()
        return self._lock.acquire(False) or _runtime.wait(
            lambda: self._releaser_delay if self._lock.acquire(True, timeout) else None
        )

    def release(self) -> None:
        try:
            self._releaser_delay = _runtime.pay()
        finally:
            self._lock.release()

    __enter__ = acquire

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_lock"), name)


class _Sleep:
    """Not a function, because a class that holds `time.sleep` must not bind it."""

    def __init__(self) -> None:
        self._sleep = time.sleep

    def __call__(self, seconds: float, /) -> None:
        is_plain = isinstance(seconds, (int, float)) and 0 < seconds < threading.TIMEOUT_MAX
        _runtime.checkpoint(sleep_ns=int(seconds * 1e9) if is_plain else 0)
        self._sleep(seconds)

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (_TimeModule(), "sleep")


class _TimeModule:
    def __reduce__(self) -> tuple[object, ...]:
        return __import__, ("time",)


def install(runtime: Runtime) -> None:
    global _runtime
    _runtime = runtime
    thread_class: Any = threading.Thread
    run_thread, join_thread = thread_class._bootstrap_inner, thread_class.join

    def run(thread: Any) -> None:
        try:
            run_thread(thread)
        finally:
            thread._rangesvc_delay = runtime.checkpoint()

    def join(thread: Any, timeout: float | None = None) -> None:
        def joined() -> float | None:
            join_thread(thread, timeout)
            return getattr(thread, "_rangesvc_delay", None)

        runtime.wait(joined)

    thread_class._bootstrap_inner, thread_class.join = run, join
    # Without the C versions, the standard library falls back on ones that are built on the lock.
    vars(threading).update(Lock=Lock, _allocate_lock=Lock, _CRLock=None)
    vars(queue).update(SimpleQueue=vars(queue)["_PySimpleQueue"])
    vars(time).update(sleep=_Sleep())
