"""Follows torch.profiler as it starts and stops, and owns the events that we have open in it."""

from __future__ import annotations

import sys
from _thread import get_ident
from functools import wraps

from rangesvc import _runtime
from rangesvc._util import CONTINUED_MARKER, STEP_MARKER, raise_if_interruption, warn_once
from rangesvc.torch import compat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

gate = {"recording": False}

# An event points into its recording's memory, and torch writes there when the event ends during any later
# recording. So callers hold only a token, and the events go when their recording does.
_events: dict[object, Any] = {}
_takes_keywords = False
_starting_thread: int | None = None
_follows_all_threads = False
_OTHER_THREAD = (
    "torch.profiler does not follow this thread, so its trace lacks the thread's ranges. Give the profiler "
    + compat.ALL_THREADS_OPTION
)


def install() -> None:
    """Hook `torch.autograd.profiler`. `emit_nvtx` and `emit_itt` do not pass here: their tools hear us."""
    if not compat.has("profiler"):
        return
    start_trace, on_stop = compat.start_trace, compat.on_profiler_stop

    @wraps(start_trace)
    def start(profile: Any, *args: Any, **kwargs: Any) -> Any:
        global _takes_keywords, _starting_thread, _follows_all_threads
        _starting_thread = get_ident()
        _follows_all_threads = compat.profiles_all_threads(profile)
        _set_recording(True)
        result = start_trace(profile, *args, **kwargs)
        _takes_keywords = profile.record_shapes and sys.modules["torch"].__version__ >= "2.13"
        return result

    @wraps(on_stop)
    def stop() -> None:
        on_stop()
        _set_recording(False)

    compat.replace("start_trace", start)
    compat.replace("on_profiler_stop", stop)
    if compat.is_profiling and compat.profiler_type().name not in ("NVTX", "ITT"):
        _set_recording(True)


def _set_recording(recording: bool) -> None:
    global _takes_keywords
    if recording != gate["recording"]:
        gate["recording"], _takes_keywords = recording, False
        _events.clear()  # destroying an event ends it
        try:
            _runtime.offer_backend("torch", recording)
        except ValueError as error:
            raise_if_interruption(error)
            warn_once("torch.profiler", f"torch.profiler gets no ranges: {error}")


def begin(name: str, keywords: dict[str, Any] | None = None) -> object:
    """Open a `user_annotation`, and return the token for `end`."""
    token = object()
    if get_ident() != _starting_thread and not _follows_all_threads and not compat.is_thread_profiled():
        _runtime.count_lost("thread_not_profiled", _OTHER_THREAD)
    # `record_function` goes through the dispatcher, so it is slow and tracers see it. The fast event reads
    # its keywords, and so its scope, only under `record_shapes` and on a thread that the profiler follows.
    if keywords and _takes_keywords and compat.is_thread_profiled():
        _events[token] = event = compat.FastEvent(name, (), keywords)
        event.__enter__()
    else:
        _events[token] = compat.begin_annotation(name)
    return token


def note_continued() -> None:
    """An event carries no arguments without `record_shapes`, so another event inside it says this."""
    with compat.FastEvent(CONTINUED_MARKER):
        pass


def note_step(number: int) -> None:
    """Likewise, this gives the number of the step that has just ended."""
    if gate["recording"]:
        with compat.FastEvent(f"{STEP_MARKER}{number}"):
            pass


def end(token: object) -> None:
    _events.pop(token, None)
