"""`annotate` as a decorator: finds the function inside whatever was decorated."""

from __future__ import annotations

from functools import cached_property, partial, partialmethod
from types import FunctionType, MethodType

from rangesvc._runtime.frameworks import FUNCTION_HOLDERS
from rangesvc._runtime.wrapper import make_wrapper
from rangesvc._util import warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rangesvc._core import Scope


def decorate(scope: Scope, target: Any) -> Any:
    """Return what to use in place of `target`, so that its body runs in the scope's range."""
    kind = type(target)  # not isinstance(): a proxy claims the class of what it stands for
    if kind is FunctionType:
        return make_wrapper(_named(scope, target), target)
    if kind is MethodType:
        return MethodType(decorate(scope, target.__func__), target.__self__)
    if issubclass(kind, (classmethod, staticmethod)):
        return _with_attributes_of(target, kind(decorate(scope, target.__func__)))
    if issubclass(kind, property) and target.fget is not None:
        return _with_attributes_of(target, target.getter(decorate(scope, target.fget)))
    if issubclass(kind, (cached_property, partialmethod)):
        return _with_decorated(scope, target, "func")
    if attribute := FUNCTION_HOLDERS.get((kind.__module__, kind.__name__)):
        return _with_decorated(scope, target, attribute)
    if isinstance(target, type):
        return _refuse(target, "a class. Decorate its methods")
    if not callable(target):
        return _refuse(target, "not callable. Put @annotate directly above the def")

    from rangesvc._runtime.proxy import make_proxy

    return make_proxy(_named(scope, target), target)


def _with_decorated(scope: Scope, holder: Any, attribute: str) -> Any:
    duplicate = object.__new__(type(holder))
    vars(duplicate).update(vars(holder), **{attribute: decorate(scope, getattr(holder, attribute))})
    return duplicate


def _with_attributes_of(original: Any, replacement: Any) -> Any:
    for name, value in getattr(original, "__dict__", {}).items():
        vars(replacement).setdefault(name, value)
    return replacement


def _named(scope: Scope, target: Any) -> Scope:
    return scope.named(_qualified_name(target)) if scope.message is None else scope


def _qualified_name(target: Any) -> str:
    name = getattr(target, "__qualname__", None)
    if isinstance(name, str):
        return name
    return _qualified_name(target.func) if isinstance(target, partial) else target.__class__.__qualname__


def _refuse(target: Any, reason: str) -> Any:
    name = _qualified_name(target)
    warn_once(("decorate", name), f"@annotate leaves {name} as it is, because it is {reason}.")
    return target
