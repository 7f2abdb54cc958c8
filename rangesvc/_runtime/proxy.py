"""Stands in for a decorated callable that is not a function: a builtin, a partial, a cache, a model.

A function in its place would lose the object's attributes, bind as a method and not pickle.
"""

from __future__ import annotations

import sys
from functools import lru_cache, partial, partialmethod, reduce
from types import FunctionType, MethodType

from rangesvc._runtime import hooks
from rangesvc._runtime.wrapper import make_wrapper, suspends
from rangesvc._util import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, SupportsIndex

    from rangesvc._core import Scope

_OWN_ATTRIBUTES = frozenset(
    ("_range_scope", "_range_target", "_range_call", "__get__", "__reduce_ex__", "__deepcopy__")
)

# Python looks for these on the type, so `__getattribute__` never sees them.
_PROTOCOLS = (
    *("__len__", "__iter__", "__next__", "__reversed__", "__contains__", "__bool__"),
    *("__getitem__", "__setitem__", "__delitem__", "__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__repr__", "__str__", "__dir__", "__setattr__", "__delattr__", "__set_name__"),
)


class _Proxy:
    __slots__ = ("__weakref__", "_range_call", "_range_scope", "_range_target")

    _range_call: Callable[..., Any]
    _range_scope: Scope
    _range_target: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._range_call(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        """Forward even `__class__`, so that `isinstance` and `inspect` answer as they did."""
        if name == "__call__":  # frameworks ask it for its signature, and whether it is a coroutine function
            name = "_range_call"
        if name in _OWN_ATTRIBUTES:
            return object.__getattribute__(self, name)
        target = object.__getattribute__(self, "_range_target")
        return _signature(target) if name == "__signature__" else getattr(target, name)

    def __eq__(self, other: object) -> Any:
        return self is other or self._range_target == other

    def __hash__(self) -> int:
        return hash(self._range_target)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # An object that pickles by name, as a cache does, has lost that name to its proxy.
        name = getattr(self, "__qualname__", None)
        if isinstance(name, str) and _look_up(getattr(self, "__module__", ""), name) is self:
            reduced = self._range_target.__reduce_ex__(protocol)
            if isinstance(reduced, str):
                return reduced
        return make_proxy, (self._range_scope, self._range_target)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from copy import deepcopy

        target = deepcopy(self._range_target, memo)
        return self if target is self._range_target else make_proxy(self._range_scope, target)


def _signature(target: Any) -> Any:
    """`inspect` would otherwise describe the proxy's own `__call__`."""
    from inspect import signature

    try:
        return signature(target)
    except ValueError as error:
        raise_if_interruption(error)
        raise AttributeError("__signature__") from error


def _look_up(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    return reduce(lambda owner, name: getattr(owner, name, None), qualified_name.split("."), found)


def _bind(proxy: _Proxy, instance: object, owner: type | None = None) -> Any:
    target = proxy._range_target
    bound = type(target).__get__(target, instance, owner)
    if bound is target:
        return proxy
    if type(bound) is MethodType and bound.__func__ is target:
        return MethodType(proxy, bound.__self__)
    return make_proxy(proxy._range_scope, bound) if callable(bound) else bound


class _SuspendingCall:
    """A `__call__` for which `type(proxy).__call__` is a coroutine or generator function too."""

    def __init__(self, original: object) -> None:
        self._original = original

    def __get__(self, proxy: _Proxy | None, owner: type | None = None) -> object:
        return self._original if proxy is None else proxy._range_call


def _call_of(kind: type) -> Any:
    return next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)


def _forwarder(name: str) -> Callable[..., Any]:
    return lambda proxy, *args: getattr(proxy._range_target, name)(*args)


@lru_cache(maxsize=256)
def _proxy_class(kind: type) -> type[_Proxy]:
    """A class with just the protocols that `kind` has."""
    defined = {name for base in kind.__mro__ for name in vars(base)}
    methods: dict[str, Any] = {name: _forwarder(name) for name in _PROTOCOLS if name in defined}
    if "__get__" in defined:
        methods["__get__"] = _bind
    if suspends(call := _call_of(kind)):
        methods["__call__"] = _SuspendingCall(call)
    proxy_class = type(kind.__name__, (_Proxy,), {"__slots__": (), **methods})
    for listener in hooks.on_proxy_class:
        listener(proxy_class)
    return proxy_class


def _annotated_call(scope: Scope, target: Any) -> Callable[..., Any]:
    """Wrap the Python function behind `target` where there is one: it may be a coroutine or a generator."""
    kind = type(target)
    if kind is MethodType:
        return MethodType(_annotated_call(scope, target.__func__), target.__self__)
    call = _call_of(kind)
    if issubclass(kind, _Proxy):
        return _annotated_call(scope, target._range_call)
    if type(call) is FunctionType:
        return MethodType(make_wrapper(scope, call), target)
    if isinstance(call, (staticmethod, classmethod, partialmethod)):
        return _annotated_call(scope, target.__call__)
    if issubclass(kind, partial):
        return partial(_annotated_call(scope, target.func), *target.args, **target.keywords)
    return make_wrapper(scope, target)


def make_proxy(scope: Scope, target: Any) -> Any:
    proxy = object.__new__(_proxy_class(target.__class__))
    object.__setattr__(proxy, "_range_scope", scope)
    object.__setattr__(proxy, "_range_target", target)
    object.__setattr__(proxy, "_range_call", _annotated_call(scope, target))
    return proxy
