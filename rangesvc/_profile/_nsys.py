"""Nsight Systems collects while a range is open. One nsys serves all the ranks on a machine."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from rangesvc._profile._log import Log, read_logs
from rangesvc._profile._tool import Tool, is_capturing_graph

_RANGE, _DOMAIN = "profile", "rangesvc"
#: The backend's `window` would end the collection for all as soon as one rank is done.
NSYS_TRIGGER = f"{_RANGE}@{_DOMAIN}"

_POLL_SECONDS = 0.002
_MOST_SECONDS_WAITING = 1.0
_MOST_SECONDS_LINGERING = 30.0


class Nsys(Tool):
    backend = "nvtx"
    _done_at: float | None = None

    def warm_up(self) -> None:
        import nvtx

        self._domain = nvtx.get_domain(_DOMAIN)
        self._range = self._domain.start_range(self._domain.get_event_attributes(_RANGE))

    def can_stop(self) -> bool:
        """Ranks that step together end together. For one that lags, the collection runs on a little."""
        return not is_capturing_graph() and self._await_others(_MOST_SECONDS_WAITING)

    def before_exit(self) -> None:
        if self._done_at is not None:  # or else the others may be waiting for a step that will never come
            with suppress(OSError):
                self._await_others(_MOST_SECONDS_LINGERING)

    def _await_others(self, most_seconds: float) -> bool:
        """Return whether the collection may end. The seconds count from the end of our own window."""
        if self._done_at is None:
            self._done_at = time.monotonic()
        while any(map(self._needs_the_collection, read_logs(self._folder))):
            waited = time.monotonic() - self._done_at
            if waited > most_seconds:
                return waited > _MOST_SECONDS_LINGERING
            time.sleep(_POLL_SECONDS)
        return True

    def _needs_the_collection(self, other: Log) -> bool:
        own = self._log
        is_neighbour = (
            other.host == own.host and other.pid != own.pid and os.path.exists(f"/proc/{other.pid}")
        )
        has_steps_left = not other.is_over and (other.stop is None or other.steps < other.stop)
        is_on_its_way = other.rank != own.rank or other.steps >= other.start - 1
        return is_neighbour and has_steps_left and is_on_its_way

    def stop(self) -> None:
        try:
            cuda = sys.modules.get("torch.cuda")
            if cuda and cuda.is_initialized():
                cuda.synchronize()  # the last step's kernels may still be queued
        finally:
            self._domain.end_range(self._range)
