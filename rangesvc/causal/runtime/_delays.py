"""Virtual time, in which one range runs faster.

Each thread's virtual clock is the real one less its `delay`. A thread in the chosen range gains delay for
nothing, and every other thread must then sleep until it has as much.
"""

from __future__ import annotations

from typing import NamedTuple

from rangesvc.causal.runtime._clock import Clock

# A debt this small is carried: virtual time stays exact, and a shorter sleep would mostly be overhead.
_NEGLIGIBLE_NS = 250_000
_LONGEST_NAP_NS = 10_000_000
# A thread in the range may be polling for one that we hold up, so no pause can be endless.
_MOST_CATCHING_UP = 20


class _Reading(NamedTuple):
    now: int
    cpu: int
    process_cpu: int
    gil_wait_limit: int


class ThreadTime:
    """Only its own thread changes it."""

    def __init__(self, clock: Clock, delay: float) -> None:
        self.delay = delay
        #: The debt that its last pause left.
        self.unpaid = 0.0
        self.ranges: list[str] = []
        self.cpu_clock = clock.this_thread()
        self.since = _Reading(0, 0, 0, 0)
        #: The start and length of the program's own sleep, while it lasts.
        self.sleep: tuple[int, int] | None = None


class Delays:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._chosen: str | None = None
        self._speedup = 0.0
        self._owed = 0.0  # the delay that every thread must reach
        self._forgiven = 0.0
        self._sped_up: dict[ThreadTime, tuple[float, _Reading]] = {}

    def new_thread(self) -> ThreadTime:
        thread = ThreadTime(self.clock, self._owed_now())
        self.resume(thread)
        return thread

    def choose(self, name: str | None, speedup: float) -> None:
        """Start afresh: a thread that was blocked where we could not see it owes nothing for the past."""
        self._forgiven = self._owed = self._owed_now()
        self._sped_up = {}
        self._chosen, self._speedup = name, speedup

    def now(self, thread: ThreadTime) -> float:
        return self.clock.now() - thread.delay

    def is_square(self, thread: ThreadTime) -> bool:
        """Whether the thread neither gains delay nor owes any, so that settling can wait."""
        owed = self._owed_now() if self._sped_up else self._owed
        return thread not in self._sped_up and owed - thread.delay <= _NEGLIGIBLE_NS

    def settle(self, thread: ThreadTime) -> None:
        """Account for the time since `resume`, and sleep off what is owed. `resume` must follow."""
        since, now = thread.since, self._read(thread)
        wall, cpu = now.now - since.now, now.cpu - since.cpu
        slept = self._slept(thread, now.now)
        others_cpu = now.process_cpu - since.process_cpu - cpu
        gil_wait = max(0, min(wall - cpu - slept, others_cpu, now.gil_wait_limit - since.gil_wait_limit))
        thread.sleep = None
        if self._sped_up.pop(thread, None):
            thread.delay += self._speedup * (wall - gil_wait)
            self._owed = max(self._owed, thread.delay)
        # While the chosen range held the GIL, it held this thread up already.
        owed = self._owed_now()
        thread.delay += max(0, min(self._speedup * gil_wait, owed - thread.delay))
        thread.delay = max(thread.delay, self._forgiven)
        self._catch_up(thread, owed)

    def resume(self, thread: ThreadTime, sleep_ns: int = 0) -> None:
        """The thread goes back to the program, or into a sleep of the program's."""
        thread.since = self._read(thread)
        thread.sleep = (thread.since.now, sleep_ns) if sleep_ns else None
        if self._speedup and self._chosen in thread.ranges:
            self._sped_up[thread] = (thread.delay, thread.since)

    def wake(self, thread: ThreadTime, waited: int, waker_delay: float) -> None:
        """Its waker has slept already, so a thread that waited for it does not pay again."""
        if waker_delay >= thread.delay - _NEGLIGIBLE_NS:  # else the waker had finished long before
            thread.delay = min(thread.delay + waited, waker_delay)

    def time_out(self, thread: ThreadTime, waited: int) -> None:
        """A wait that nobody ended is the thread's own time, like a sleep."""
        if self._chosen in thread.ranges:
            thread.delay += self._speedup * waited
            self._owed = max(self._owed, thread.delay)

    def _read(self, thread: ThreadTime) -> _Reading:
        clock = self.clock
        return _Reading(
            clock.now(), clock.thread_cpu(thread.cpu_clock), clock.process_cpu(), clock.gil_wait_limit()
        )

    def _slept(self, thread: ThreadTime, now: int) -> int:
        start, length = thread.sleep or (now, 0)
        return min(now - start, length)

    def _owed_now(self) -> float:
        """Counts the ranges still running too, as far as their time is certainly their own."""
        owed = self._owed
        for thread, (delay, since) in self._sped_up.copy().items():
            cpu = max(0, self.clock.thread_cpu(thread.cpu_clock) - since.cpu)
            owed = max(owed, delay + self._speedup * (cpu + self._slept(thread, self.clock.now())))
        return owed

    def _catch_up(self, thread: ThreadTime, owed: float) -> None:
        # At 100%, a range that goes on adds debt as fast as it is paid, so an old debt waits for its end.
        waiting = min(thread.unpaid, owed - thread.delay) if self._sped_up else 0
        limit = thread.delay + _MOST_CATCHING_UP * (owed - thread.delay - waiting)
        while (debt := min(owed, limit) - thread.delay) > _NEGLIGIBLE_NS:
            start = self.clock.now()
            try:
                self.clock.sleep(int(min(debt, _LONGEST_NAP_NS)))
            finally:
                thread.delay = max(thread.delay + self.clock.now() - start, self._forgiven)
            owed = self._owed_now()
        thread.unpaid = left if (left := owed - thread.delay) > _NEGLIGIBLE_NS else 0
