"""A process can run one torch profiler. This tells `rangesvc profile` when the program wants it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from rangesvc.torch import compat

_FEATURE = "sharing the profiler"


class _PerThread(threading.local):
    is_ours = False


_this_thread = _PerThread()
_is_taken = False


def follow(before_taking: Callable[[], None]) -> None:
    """Call this once `torch.autograd.profiler` is loaded. A profiler's warm-up takes it too."""
    global _is_taken
    if not compat.has(_FEATURE):
        return

    def watch(key: str, takes: bool) -> None:
        original = compat.read(key)

        @wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            global _is_taken
            if not _this_thread.is_ours:
                if takes and not _is_taken:
                    before_taking()
                _is_taken = takes
            return original(*args, **kwargs)

        compat.replace(key, watched)

    watch("prepare_trace", takes=True)
    watch("on_profiler_start", takes=True)  # `emit_nvtx` and `emit_itt` prepare nothing
    watch("on_profiler_stop", takes=False)
    if compat.read("is_profiling"):
        before_taking()
        _is_taken = True


def is_followed() -> bool:
    return compat.has(_FEATURE)


def is_taken() -> bool:
    """Whether a profiler of the program's is warming up or recording."""
    return _is_taken


@contextmanager
def ours() -> Iterator[None]:
    """What this thread does to the profiler inside the block is not the program's doing."""
    _this_thread.is_ours = True
    try:
        yield
    finally:
        _this_thread.is_ours = False
