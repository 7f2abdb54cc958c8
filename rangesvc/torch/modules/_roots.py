"""Annotates each model at its first call: alone for `--torch`, with its layers for `--modules`."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cache, wraps
from threading import RLock
from typing import Any

from torch import fx, nn
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.utils.data import get_worker_info

from rangesvc import _core, _runtime
from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.torch import compat
from rangesvc.torch.backward import install as install_backward
from rangesvc.torch.compat import COMPILED_CALL, EAGER_CALL, left_alone, passes_through, uncompiled
from rangesvc.torch.modules import _calls
from rangesvc.torch.modules._annotate import ModuleRanges, annotate_as, class_name, unwrapped
from rangesvc.torch.modules._calls import labels_of

#: Told of each model, with its wrappers, at its first call.
on_new_model: list[Callable[[nn.Module], None]] = []

_lock = RLock()
_root_of: dict[int, int] = {}  # by id, for every module that has been seen
_layers: set[int] = set()  # those that are neither a model nor what a model merely wraps
_ranges: dict[int, ModuleRanges] = {}  # by the root's id
_parts: dict[int, _core.Scope] = {}  # by id, for the layers that have been called outside their models
_namesakes: defaultdict[str, list[weakref.ref[nn.Module]]] = defaultdict(list)
_wants_layers = False
_wants_backward = False
_call_in_range: Callable[..., Any]
_running: list[None] = []  # an entry for each model that is being called, on any thread


@passes_through
def _meet_and_call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    scope = None
    if (key := id(self)) not in _root_of:
        _meet(self)
    elif key in _layers and key not in labels_of:
        scope = _scope_of_part(self)
    _running.append(None)
    try:
        if scope is None:
            return _call_in_range(self, *args, **kwargs)
        with scope:
            return _call_in_range(self, *args, **kwargs)
    finally:
        _running.pop()


@passes_through
def _choose_call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    compiled = getattr(self, COMPILED_CALL)
    return (getattr(self, EAGER_CALL) if compiled is None else compiled)(*args, **kwargs)


_call_model: Callable[..., Any] = _meet_and_call


def annotate_every_model() -> None:
    global _wants_layers, _wants_backward
    if compat.has("modules"):
        _wants_layers, _wants_backward = True, install_backward()
        _wrap_calls()


def decorate_model_calls(decorate: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Give each model a range, and decorate the calls of all modules but the layers of a running model."""
    global _call_model
    _call_model = decorate(_call_model)
    _wrap_calls()


@cache
def _wrap_calls() -> None:
    """This must come before anything is compiled: a later change would fail Dynamo's guards."""
    global _call_in_range
    call_unlabelled = _calls.wrap_calls()
    call_in_range = _call_in_range = nn.Module.__call__
    # A model has hundreds of layers. Taking the place of torch's own frame costs half as much as adding one.
    takes_shortcut = compat.only_chooses_a_call(call_unlabelled)

    if takes_shortcut:  # `call` then counts in a warning's `stacklevel`, as the frame that it replaces did
        _calls.eager_call = _choose_call

    @wraps(call_in_range)
    @(left_alone if takes_shortcut else passes_through)
    def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call_in_range(self, *args, **kwargs)
        if (key := id(self)) not in _layers or not _running:
            return _call_model(self, *args, **kwargs)
        if key in labels_of:
            return call_in_range(self, *args, **kwargs)
        if not takes_shortcut:
            return call_unlabelled(self, *args, **kwargs)
        if getattr(self, COMPILED_CALL) is None:
            return getattr(self, EAGER_CALL)(*args, **kwargs)
        return _choose_call(self, *args, **kwargs)

    nn.Module.__call__ = call  # type: ignore[method-assign]


@uncompiled
def _meet(module: nn.Module) -> None:
    try:
        if (not _wants_layers and _is_no_model(module)) or is_compiling() or _is_made_by_the_compiler(module):
            return
        with _lock:
            if id(module) not in _root_of:
                _adopt(module)
    except Exception as error:
        raise_if_interruption(error)
        warn_once("roots", f"cannot annotate {type(module).__name__}: {type(error).__name__}: {error}")


@uncompiled
def _scope_of_part(layer: nn.Module) -> _core.Scope | None:
    """A layer that the program calls by itself, as in `model.encoder(x)`, is a model for that call."""
    if _wants_layers or not _core.is_heard() or is_compiling():
        return None
    if compat.backward_task_id() != compat.NO_PASS:  # activation checkpointing runs layers again
        return None
    if id(layer) not in _parts:
        if get_worker_info() is not None:
            return None
        model = unwrapped(layer)[-1]
        with _lock:
            _parts[id(layer)] = _core.annotate(_name_of(model), args={"module": class_name(model)})
    return _parts[id(layer)]


def _is_made_by_the_compiler(module: nn.Module) -> bool:
    module = getattr(module, compat.COMPILED_CHILD, module)
    if isinstance(module, fx.GraphModule):
        # Most of the compiler's graphs take their parameters as inputs.
        return hasattr(module, "compile_subgraph_reason") or next(module.parameters(), None) is None
    return type(module).__module__.startswith(compat.PRIVATE_MODULE_PREFIX)


def _is_no_model(module: nn.Module) -> bool:
    """A loader's transform, or a module that may be made anew for each call and is not worth annotating."""
    if get_worker_info() is not None:
        return True
    if next(module.parameters(), None) is not None:
        return False
    return not _core.is_heard() or any(scope.args and "module" in scope.args for scope in _core.open_scopes())


def _adopt(root: nn.Module) -> None:
    members = {id(module): module for module in root.modules()}
    new = members.keys() - _root_of.keys()
    earlier_roots = {_root_of[key] for key in members.keys() - new}
    for key in new:
        _root_of[key] = id(root)
        weakref.finalize(members[key], _forget, key)
    layers = members.keys() - map(id, unwrapped(root))
    _layers.update(layers & new)
    for listener in on_new_model:
        listener(root)
    if not new.isdisjoint(labels_of) or not _runtime.takes_part():
        return  # the program annotates this model itself, or wants no ranges here
    # A model that holds earlier ones whole renames them. One that borrows layers, as a slice does, must not.
    borrows = any(key in _root_of and key not in members for key in earlier_roots)
    if not borrows:
        _root_of.update(dict.fromkeys(members, id(root)))
        if _wants_layers:
            _layers.update(layers)
    depth = None if _wants_layers and not borrows else 0
    _ranges[id(root)] = annotate_as(_name_of(unwrapped(root)[-1]), root, depth, _wants_backward)


def _name_of(model: nn.Module) -> str:
    """Its class's name. Models of one class that are alive together are NAME, NAME#2 and so on."""
    name = class_name(model)
    if next(model.parameters(), None) is None:  # two losses of one class are the same work
        return name
    places = _namesakes[name]
    holders = [reference() for reference in places] + [None]
    own = [at for at, holder in enumerate(holders) if holder is model]
    place = own[0] if own else next(at for at, holder in enumerate(holders) if holder is None)
    places[place : place + 1] = [weakref.ref(model)]
    return f"{name}#{place + 1}" if place else name


def _forget(key: int) -> None:
    _root_of.pop(key, None)
    _layers.discard(key)
    _parts.pop(key, None)
    if ranges := _ranges.pop(key, None):
        ranges.remove()
