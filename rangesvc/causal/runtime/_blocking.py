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
from functools import wraps
from itertools import starmap
from operator import methodcaller
from types import ModuleType
from typing import Any, Protocol

from rangesvc import _core
from rangesvc.causal.runtime._stand_ins import StandInFunction, StandInType, stands_in_for


class Runtime(Protocol):
    """What keeps each thread's account of delays."""

    def pay(self) -> float: ...
    def wait(self, block: Callable[[], float | None]) -> bool: ...
    def checkpoint(self, *, sleep_ns: int = 0) -> float: ...


_runtime: Runtime


class _WatchedLock(metaclass=StandInType):
    """A signal's exception is likely to come in a pause, and must leave a lock as it would a native one."""

    __slots__ = ("__weakref__", "_lock", "_release", "_releaser_delay")
    _allocate: Any

    def __init__(self) -> None:
        self._lock = self._allocate()
        self._release = self._lock.release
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

    def _pay_before_release(self) -> None:
        self._releaser_delay = _runtime.pay()

    __enter__ = acquire
    release = __exit__ = _core.in_turn(_pay_before_release, methodcaller("_release"))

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

    def __repr__(self) -> str:
        return repr(self._lock)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._lock.__reduce_ex__(protocol)  # raises the native error


@stands_in_for(_thread.LockType)
class Lock(_WatchedLock):
    __slots__ = ()
    _allocate = staticmethod(_thread.allocate_lock)
    __class__ = _thread.LockType  # type: ignore[assignment]


# These two build on the C versions: signal handlers and finalisers would deadlock in the Python ones.


@stands_in_for(_thread.RLock)
class RLock(_WatchedLock):
    __slots__ = ()
    _allocate = _thread.RLock
    __class__ = _thread.RLock  # type: ignore[assignment]


@stands_in_for(queue.SimpleQueue)
class SimpleQueue(queue.SimpleQueue[Any], metaclass=StandInType):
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


_native_sleep = time.sleep


def _sleep(seconds: float, /) -> None:
    is_plain = isinstance(seconds, (int, float)) and 0 < seconds < threading.TIMEOUT_MAX
    _runtime.checkpoint(sleep_ns=int(seconds * 1e9) if is_plain else 0)
    _native_sleep(seconds)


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

    @wraps(join_thread)
    def join(thread: Any, timeout: float | None = None) -> None:
        def joined() -> float | None:
            join_thread(thread, timeout)
            return getattr(thread, "_rangesvc_delay", None)

        runtime.wait(joined)

    thread_class._bootstrap_inner, thread_class.join = run, join
    vars(threading).update(_allocate_lock=Lock, _CRLock=RLock)
    is_class = isinstance(threading.Lock, type)  # since Python 3.13
    _replace("Lock", threading.Lock, Lock if is_class else StandInFunction(threading.Lock, Lock))
    _replace("LockType", _thread.LockType, Lock)
    _replace("SimpleQueue", queue.SimpleQueue, SimpleQueue)
    _replace("sleep", time.sleep, StandInFunction(time.sleep, _sleep))


def _replace(name: str, old: object, new: object) -> None:
    """In every module, since `from threading import Lock` usually comes before `import rangesvc`."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            if names.get(name) is old:
                names[name] = new
