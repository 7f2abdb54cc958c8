"""`annotate(..., backward=True)`. Importing this module does not import torch."""

from __future__ import annotations

import inspect
import sys
from functools import cache, update_wrapper
from operator import methodcaller
from types import FunctionType, MethodType
from typing import Any

from rangesvc import _core
from rangesvc._runtime import name_of
from rangesvc._util import warn_once
from rangesvc.torch.compat import uncompiled


def backward_of(scope: _core.Scope) -> _core.Scope:
    """The range for the nodes that are made inside `scope`."""
    name, args = f"{name_of(scope)} (backward)", {**(scope.args or {}), "phase": "backward"}
    return _core.annotate(name, scope.color, scope.domain, scope.category, scope.payload, args=args)


@cache
def _forward_log() -> Any:
    """The module that logs forward ranges, or None if this torch allows no backward ranges."""
    from rangesvc.torch.backward import _forward_log, _pass

    for method in (BackwardScope.__init__, BackwardScope.__enter__, BackwardScope._end_forward):
        uncompiled(method)
    return _forward_log if _pass.install() else None


class BackwardScope(_core.annotate):
    """A range, and a second one in each backward pass for the autograd nodes made inside it."""

    __slots__ = ("_backward", "_forward", "_leave")

    def __init__(self, scope: _core.Scope) -> None:
        self._forward = scope
        self._leave = scope.__exit__
        self._backward: list[_core.Scope] = []  # filled once a tool listens; the first entry counts

    def __enter__(self) -> BackwardScope:
        try:
            self._forward.__enter__()
            if _core.is_heard() and sys.modules.get("torch") is not None and (log := _forward_log()):
                if not self._backward:
                    self._backward.append(backward_of(self._forward))
                log.begin_forward(self._backward[0])
        except BaseException:
            self.__exit__()
            raise
        return self

    def _end_forward(self) -> None:
        if self._backward:
            _forward_log().end_forward(self._backward[0])

    __exit__ = _core.in_turn(methodcaller("_leave"), _end_forward)

    # Other tasks make nodes while this one waits, so these give the forward range alone.
    def __aenter__(self) -> Any:
        return self._forward.__aenter__()

    def __aexit__(self, *exc_info: object) -> Any:
        return self._forward.__aexit__(None, None, None)

    def __call__(self, func: Any) -> Any:
        kind = type(func)
        if kind in (classmethod, staticmethod):
            return kind(self(func.__func__))
        if kind is MethodType:
            return MethodType(self(func.__func__), func.__self__)
        if kind is property and func.fget:
            return func.getter(self(func.fget))
        suspends = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        if kind is FunctionType and not func.__code__.co_flags & suspends:
            return self._decorate(func)
        name = getattr(func, "__qualname__", kind.__qualname__)
        warn_once(
            ("backward", name), f"{name} gets no backward range: only ordinary functions and methods do"
        )
        return self._forward(func)

    def _decorate(self, function: FunctionType) -> Any:
        is_named = self._forward.message is not None
        scope = self if is_named else BackwardScope(self._forward.named(function.__qualname__))

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with scope:
                return function(*args, **kwargs)

        # A code object of its own: torch.compile counts recompilations by code object.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__code__.co_name)
        return update_wrapper(wrapper, function)

    def __getattr__(self, name: str) -> Any:
        """The fields of the forward range: `message`, `color` and the rest."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._forward, name)

    def __reduce__(self) -> tuple[object, ...]:
        return BackwardScope, (self._forward,)

    def __repr__(self) -> str:
        return f"annotate({self._forward.message!r}, backward=True)"
