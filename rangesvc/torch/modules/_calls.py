"""Runs labelled modules inside their ranges, by wrapping `nn.Module.__call__` while any has a label.

Forward hooks would be copied and pickled with the model, would turn off nn.Transformer's fast path, and
would miss a KeyboardInterrupt. This way nothing is stored on a module.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from threading import RLock
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from rangesvc._core import Scope, annotate, enter, is_heard, leave, open_scopes
from rangesvc.torch import compat
from rangesvc.torch.backward import begin_forward, end_forward
from rangesvc.torch.compat import COMPILED_CHILD, COMPILED_CLASS, passes_through, uncompiled


@dataclass(eq=False, slots=True)
class Label:
    forward: Scope
    backward: Scope | None
    shapes: bool
    #: A wrapper such as DDP has the same label, and may have opened the range already.
    is_wrapped: bool


_lock = RLock()
labels_of: dict[int, list[Label]] = {}  # by the module's id; the newest is in force
_watchers: dict[int, weakref.ref[nn.Module]] = {}
_plain_call = nn.Module.__call__
#: What makes the call outside the compiler: `_plain_call`, or else a stand-in for it.
eager_call: Callable[..., Any] = _plain_call


@wraps(_plain_call)
@passes_through
def _call_in_range(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return _plain_call(self, *args, **kwargs)
    if not is_heard() or not (labels := labels_of.get(id(self)) or _borrowed(self)):
        return eager_call(self, *args, **kwargs)
    label = labels[-1]
    if label.is_wrapped and _is_innermost(label.forward):
        return eager_call(self, *args, **kwargs)
    scope = _with_shapes(label.forward, args, kwargs) if label.shapes else label.forward
    backward, output = label.backward, None
    try:
        enter(scope)
        if backward:
            begin_forward(backward)
        output = eager_call(self, *args, **kwargs)
        return output
    finally:
        try:
            leave(scope)
            if backward:
                end_forward(backward, output)
        except BaseException:  # a signal's handler raised, and later nodes must not stay this module's
            if backward:
                end_forward(backward)
            raise


@uncompiled
def _borrowed(module: nn.Module) -> list[Label]:
    """The labels of what torch.compile wraps. It traces the whole call of a class such as nn.Sequential."""
    if type(module).__name__ != COMPILED_CLASS:
        return []
    labels = labels_of.get(id(getattr(module, COMPILED_CHILD, None)), [])
    for label in labels:
        label.is_wrapped = True
    return labels


@uncompiled
def _is_innermost(scope: Scope) -> bool:
    return any(innermost.message is scope.message for innermost in open_scopes()[-1:])


@uncompiled
def _with_shapes(scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
    if compat.jit_tracing_state():  # torch.jit.trace would record the reading of a shape
        return scope
    with compat.DisableTorchFunction():
        shapes = [shape for value in args if (shape := _shape_of(value))]
        shapes += [f"{name}={shape}" for name, value in kwargs.items() if (shape := _shape_of(value))]
    return annotate(scope.message, args={**(scope.args or {}), "shapes": ", ".join(shapes)})


def _shape_of(value: object, levels: int = 2) -> str:
    if isinstance(value, (nn.UninitializedParameter, nn.UninitializedBuffer)):
        return "lazy"
    if isinstance(value, torch.Tensor):
        return "nested" if value.is_nested else str(list(value.shape))
    if not levels:
        return ""
    if isinstance(value, (tuple, list)):
        parts = [shape for part in value if (shape := _shape_of(part, levels - 1))]
    elif isinstance(value, dict):
        parts = [f"{key}={shape}" for key, part in value.items() if (shape := _shape_of(part, levels - 1))]
    else:
        return ""
    return f"({', '.join(parts)})" if parts else ""


def add(module: nn.Module, label: Label) -> None:
    key = id(module)
    with _lock:
        if key not in labels_of:
            _watchers[key] = weakref.ref(module, lambda _: _forget(key))
        labels_of[key] = [*labels_of.get(key, ()), label]
        if nn.Module.__call__ is not _call_in_range:
            wrap_calls()


def remove(key: int, label: Label) -> None:
    with _lock:
        if others := [other for other in labels_of.get(key, ()) if other is not label]:
            labels_of[key] = others
        else:
            _forget(key)
        if not labels_of and nn.Module.__call__ is _call_in_range:
            _unwrap_calls()


def _forget(key: int) -> None:
    labels_of.pop(key, None)
    _watchers.pop(key, None)


_is_wrapping = False


def wrap_calls() -> Callable[..., Any]:
    """Returns the shortest way to call a module that has no label."""
    global _plain_call, eager_call, _is_wrapping
    if not _is_wrapping:  # otherwise another library has wrapped our wrapper, and still calls it
        _plain_call = eager_call = nn.Module.__call__
        _is_wrapping = True
        nn.Module.__call__ = _call_in_range  # type: ignore[method-assign]
    return _plain_call if nn.Module.__call__ is _call_in_range else nn.Module.__call__


def _unwrap_calls() -> None:
    global _is_wrapping
    nn.Module.__call__, _is_wrapping = _plain_call, False  # type: ignore[method-assign]
