"""Lets experiments see where threads wait for each other.

Conditions, events, semaphores, barriers, queues and futures are all built on `threading`'s lock.
"""

from __future__ import annotations

import _thread
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from types import ModuleType
from typing import Any, Protocol


class Runtime(Protocol):
    """What keeps each thread's account of delays."""

    def pay(self) -> float: ...
    def wait(self, block: Callable[[], float | None]) -> bool: ...
    def checkpoint(self, *, sleep_ns: int = 0) -> float: ...


_runtime: Runtime


class Lock:
    """A signal's exception is likely to come in a pause, and must leave a lock as it would a native one."""

    _allocate: Any = staticmethod(_thread.allocate_lock)

    def __init__(self) -> None:
        self._lock = self._allocate()
        self._releaser_delay = 0.0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not blocking:
            return bool(self._lock.acquire(blocking, timeout))
        _runtime.pay()
        taken: list[bool] = []

        def take(*how: float) -> bool:
            taken.extend(starmap(self._lock.acquire, [how]))  # one call, so no handler runs in between
            return taken[-1]

        try:
            return take(False) or _runtime.wait(lambda: self._releaser_delay if take(True, timeout) else None)
        except BaseException:
            if any(taken):
                self._lock.release()
            raise

    def release(self, *exc_info: object) -> None:
        try:
            self._releaser_delay = _runtime.pay()
        finally:
            self._lock.release()

    __enter__, __exit__ = acquire, release

    # `Condition.wait` calls these two, and must hold the lock if either raises.

    def _release_save(self) -> Any:
        self._releaser_delay = _runtime.pay()
        return getattr(self._lock, "_release_save", self._lock.release)()

    def _acquire_restore(self, state: tuple[int, int] | None) -> None:
        times = state[0] if state else 1
        try:
            times -= self.acquire()
        finally:
            for _ in range(times):
                self._lock.acquire()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_lock"), name)


# These two build on the C versions: signal handlers and finalisers would deadlock in the Python ones.


class RLock(Lock):
    _allocate = _thread.RLock


class SimpleQueue(queue.SimpleQueue[Any]):
    _putter_delay = 0.0

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        self._putter_delay = _runtime.pay()
        super().put(item)

    def put_nowait(self, item: object) -> None:
        self.put(item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        get, items = super().get, []

        def got() -> float | None:
            with suppress(queue.Empty):
                items.append(get(block, timeout))
            return self._putter_delay if items else None

        if block and self.empty():
            _runtime.wait(got)
        else:
            got()
        if not items:
            raise queue.Empty
        return items[0]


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
    vars(threading).update(_allocate_lock=Lock, _CRLock=RLock)
    _replace("Lock", threading.Lock, Lock)
    _replace("SimpleQueue", queue.SimpleQueue, SimpleQueue)
    _replace("sleep", time.sleep, _Sleep())


def _replace(name: str, old: object, new: object) -> None:
    """In every module, since `from threading import Lock` usually comes before `import rangesvc`."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            if names.get(name) is old:
                names[name] = new
