"""The clocks that experiments read. Tests put their own in its place."""

from __future__ import annotations

import resource
import sys
import threading
import time

from rangesvc._util import raise_if_interruption

_sleep = time.sleep  # the program's is replaced


class Clock:
    """All times are nanoseconds."""

    def now(self) -> int:
        return time.perf_counter_ns()

    def sleep(self, ns: int) -> None:
        _sleep(ns / 1e9)

    def this_thread(self) -> int:
        return time.pthread_getcpuclockid(threading.get_ident())

    def thread_cpu(self, thread: int) -> int:
        try:
            return time.clock_gettime_ns(thread)
        except OSError as error:  # it has exited
            raise_if_interruption(error)
            return 0

    def process_cpu(self) -> int:
        return time.process_time_ns()

    def gil_wait_limit(self) -> int:
        """The most that this thread can have waited for the GIL: a waiter wakes at each interval."""
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return 0
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw * int(sys.getswitchinterval() * 1e9)
