"""`record_function`. The compiler knows it by its class, and TorchScript reads the source that we wrap."""

from __future__ import annotations

from functools import wraps
from threading import get_ident
from typing import Any

from torch.autograd.profiler import record_function

from rangesvc import _core, _runtime
from rangesvc.torch import compat
from rangesvc.torch.compat import uncompiled
from rangesvc.torch.listening._cuda_nvtx import NVTX_BACKEND

_ORIGIN = _runtime.register_origin("torch", heard_by=("torch",))
#: By the profiler's type. Under `emit_nvtx` and `emit_itt`, torch passes its events on by itself.
_EMITTED_ORIGINS = {
    "NVTX": _runtime.register_origin("torch", heard_by=("torch", NVTX_BACKEND)),
    "ITT": _runtime.register_origin("torch", heard_by=("torch", "itt")),
}
_PROFILER_STEP = "ProfilerStep#"
_REPEAT_THE_LOOP = (_PROFILER_STEP, "Optimizer.step#", "enumerate(DataLoader)#")


class _OpenRanges:
    """Those of one `record_function`. As a decorator it serves every call, on every thread."""

    def __init__(self) -> None:
        self._by_thread: dict[int, list[_core.Scope]] = {}

    def enter(self, scope: _core.Scope) -> None:
        self._by_thread.setdefault(get_ident(), []).append(scope)
        _core.enter(scope)

    def leave(self) -> None:
        """A generator may have carried the block here from another thread."""
        thread = get_ident()
        if thread not in self._by_thread:
            thread = next(iter(self._by_thread.copy()), thread)
        if scopes := self._by_thread.get(thread):
            scope = scopes.pop()
            if not scopes:
                self._by_thread.pop(thread, None)
            scope.__exit__()

    def __del__(self) -> None:
        """torch too ends an event that was dropped while open."""
        for scopes in self._by_thread.values():
            for scope in reversed(scopes):
                scope.__exit__()


class _ProfilerSteps:
    """`profiler.step()` can come inside any range, so a step is a start/end range. It gives way to ours."""

    def __init__(self) -> None:
        self._span: _core.Span | None = None
        self._has_own_steps = False

    def begin(self, scope: _core.Scope) -> None:
        if not self._has_own_steps:
            self._span = _core.enter_span(scope)

    def end(self) -> None:
        span, self._span = self._span, None
        _core.leave_span(span)

    def on_own_step(self) -> None:
        self._has_own_steps = True
        span, self._span = self._span, None
        _core.discard_span(span)


_profiler_steps = _ProfilerSteps()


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
        if _is_named(self, _PROFILER_STEP):
            _profiler_steps.end()
        elif (ranges := vars(self).get("_rangesvc_ranges")) is not None:
            ranges.leave()
        return plain_exit(self, exc_type, exc_value, traceback)

    kind.__enter__, kind.__exit__ = enter, leave
    _runtime.hooks.on_step.append(_profiler_steps.on_own_step)


def _begin(event: Any) -> None:
    if _is_named(event, _REPEAT_THE_LOOP) and _is_loop_annotated():
        return
    scope = _core.heard_scope(_EMITTED_ORIGINS.get(compat.profiler_type().name, _ORIGIN), event.name)
    if _is_named(event, _PROFILER_STEP):
        _profiler_steps.begin(scope)
    else:
        vars(event).setdefault("_rangesvc_ranges", _OpenRanges()).enter(scope)


def _is_named(event: Any, prefixes: str | tuple[str, ...]) -> bool:
    return isinstance(event.name, str) and event.name.startswith(prefixes)


def _is_loop_annotated() -> bool:
    """`annotate_training` asks to be told of the program's own steps."""
    return any(
        listener.__module__.startswith("rangesvc.torch.training.") for listener in _runtime.hooks.on_step
    )
