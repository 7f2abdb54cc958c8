"""The methods of `nvtx.annotate`. torch.compile traces them, and `enter` and `leave` are then silent."""

from __future__ import annotations

import gc
from functools import update_wrapper, wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

import nvtx
from nvtx._lib.lib import dummy_domain, pop_range, push_range

from rangesvc._core import enter, heard_scope, leave
from rangesvc._nvtx.listening._relay import ORIGIN, relay_for

_plain_init, _plain_call = nvtx.annotate.__init__, nvtx.annotate.__call__


def _init(
    self: Any,
    message: Any = None,
    color: Any = None,
    domain: Any = None,
    category: Any = None,
    payload: Any = None,
) -> None:
    relay = relay_for(domain)
    self.init_args = message, color, domain, category, payload
    self.domain = relay.domain
    self._rangesvc_scope = heard_scope(ORIGIN, message, color, domain, category, payload)
    if not relay.has_tool:
        return
    if message and payload is None:  # otherwise the package may change the attributes later
        self.mutable_payload = None
        self.attributes = relay.shared_attributes(message, color, category)
    else:
        _plain_init(self, message, color, domain, category, payload)


def _enter(self: Any) -> Any:
    if self.domain is not dummy_domain:
        if self.mutable_payload is not None:
            self.attributes.payload = self.mutable_payload
        push_range(self.attributes, self.domain.handle)
    enter(self._rangesvc_scope)
    return self


def _exit(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> bool:
    leave(self._rangesvc_scope)
    if self.domain is not dummy_domain:
        pop_range(self.domain.handle)
    return False


def _call(self: Any, func: Any) -> Any:
    scope = self._rangesvc_scope
    if scope is not None and scope.message is None:
        scope = scope.named(getattr(func, "__name__", None))
    if self.domain is dummy_domain:
        return _decorated(scope, func)
    _plain_call(self, func)  # this names the tool's range, if it has no name
    attributes, handle, payload = self.attributes, self.domain.handle, self.mutable_payload
    body = func
    if isgeneratorfunction(func) or iscoroutinefunction(func) or isasyncgenfunction(func):
        body, scope = _decorated(scope, func), None  # the tool's range ends before the body runs

    @wraps(func)
    def inner(*args: Any, **kwargs: Any) -> Any:
        if payload is not None:
            attributes.payload = payload
        push_range(attributes, handle)
        try:
            enter(scope)
            return body(*args, **kwargs)
        finally:
            leave(scope)
            pop_range(handle)

    return inner


def _decorated(scope: Any, func: Any) -> Any:
    """Our decorator warns of what it cannot wrap, but this annotation is not the user's to mend."""
    can_wrap = callable(getattr(func, "__func__", func)) and not isinstance(func, type)
    return scope(func) if can_wrap and scope is not None else func


def install() -> None:
    kind = nvtx.annotate
    kind._rangesvc_scope = kind.mutable_payload = None
    methods: dict[str, Any] = {"__init__": _init, "__enter__": _enter, "__exit__": _exit, "__call__": _call}
    for name, method in methods.items():
        setattr(kind, name, update_wrapper(method, getattr(kind, name)))
    for made_already in gc.get_referrers(kind, *kind.__subclasses__()):
        if issubclass(type(made_already), kind) and hasattr(made_already, "init_args"):
            made_already._rangesvc_scope = heard_scope(ORIGIN, *made_already.init_args)
