"""`record_function`. The compiler knows it by its class, and TorchScript reads the source that we wrap."""

from __future__ import annotations

import sys
from functools import wraps
from threading import get_ident
from typing import Any

from torch.autograd.profiler import record_function

from rangesvc import _core, _runtime
from rangesvc.torch import compat
from rangesvc.torch.compat import uncompiled
from rangesvc.torch.listening._cuda_nvtx import NVTX_BACKEND
from rangesvc.torch.listening._profiler_steps import PROFILER_STEP, ProfilerSteps

_ORIGIN = _runtime.register_origin("torch", heard_by=("torch",))
#: By the profiler's type. Under `emit_nvtx` and `emit_itt`, torch passes its events on by itself.
_EMITTED_ORIGINS = {
    "NVTX": _runtime.register_origin("torch", heard_by=("torch", NVTX_BACKEND)),
    "ITT": _runtime.register_origin("torch", heard_by=("torch", "itt")),
}
_FETCH = "enumerate(DataLoader)#"
_REPEAT_THE_LOOP = (PROFILER_STEP, _FETCH, "Optimizer.step#")


class _OpenRanges:
    """Those of one `record_function`. As a decorator it serves every call, on every thread."""

    def __init__(self) -> None:
        self._by_thread: dict[int, list[_core.Scope]] = {}

    def enter(self, scope: _core.Scope) -> None:
        self._by_thread.setdefault(get_ident(), []).append(scope)
        _core.enter(scope)

    def leave(self, keep: bool) -> None:
        """A generator may have carried the block here from another thread."""
        thread = get_ident()
        if thread not in self._by_thread:
            thread = next(iter(self._by_thread.copy()), thread)
        if scopes := self._by_thread.get(thread):
            scope = scopes.pop()
            if not scopes:
                self._by_thread.pop(thread, None)
            if keep:
                scope.__exit__()
            else:
                _core.discard(scope)

    def __del__(self) -> None:
        """torch too ends an event that was dropped while open."""
        for scopes in self._by_thread.values():
            for scope in reversed(scopes):
                scope.__exit__()


_profiler_steps = ProfilerSteps()


def hear_record_function() -> None:
    if not compat.has("record_function"):
        return
    kind: Any = record_function
    plain_enter, plain_exit = kind.__enter__, kind.__exit__

    @wraps(plain_enter)
    @uncompiled
    def enter(self: Any) -> Any:
        result = plain_enter(self)
        _begin(self)
        return result

    @wraps(plain_exit)
    @uncompiled
    def leave(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if _is_named(self, PROFILER_STEP):
            _profiler_steps.end()
        elif (ranges := vars(self).get("_rangesvc_ranges")) is not None:
            found_no_data = exc_type is StopIteration and _is_named(self, _FETCH)
            ranges.leave(keep=not found_no_data)
        return plain_exit(self, exc_type, exc_value, traceback)

    kind.__enter__, kind.__exit__ = enter, leave
    _runtime.hooks.on_step.append(_profiler_steps.give_up)


def _begin(event: Any) -> None:
    if _is_named(event, _REPEAT_THE_LOOP) and _is_loop_annotated():
        return
    if _is_named(event, PROFILER_STEP):
        _profiler_steps.begin(event.name)
        return
    origin = _ORIGIN
    if compat.is_thread_profiled():  # far cheaper than the type's name
        origin = _EMITTED_ORIGINS.get(compat.profiler_type().name, _ORIGIN)
    vars(event).setdefault("_rangesvc_ranges", _OpenRanges()).enter(_core.heard_scope(origin, event.name))


def _is_named(event: Any, prefixes: str | tuple[str, ...]) -> bool:
    return isinstance(event.name, str) and event.name.startswith(prefixes)


def _is_loop_annotated() -> bool:
    training = sys.modules.get("rangesvc.torch.training")  # it may be absent, or half imported
    return bool(getattr(training, "is_annotating", bool)())
