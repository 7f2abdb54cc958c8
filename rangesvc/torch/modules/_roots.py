"""`rangesvc run --modules`: annotates each model of a program at its first call."""

from __future__ import annotations

import weakref
from functools import wraps
from threading import RLock
from typing import Any

from torch import fx, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.torch import compat
from rangesvc.torch.compat import passes_through, uncompiled
from rangesvc.torch.modules import _calls
from rangesvc.torch.modules._annotate import annotate_modules

_lock = RLock()
_root_of: dict[int, int] = {}  # by id, for every module that has been seen


def annotate_every_model() -> None:
    """Wrap `nn.Module.__call__` before anything is compiled: a later change would fail Dynamo's guards."""
    if not compat.has("modules"):
        return
    _calls.wrap_calls()
    call_in_range = nn.Module.__call__

    @wraps(call_in_range)
    @passes_through
    def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and id(self) not in _root_of:
            _meet(self)
        return call_in_range(self, *args, **kwargs)

    nn.Module.__call__ = call  # type: ignore[method-assign]


@uncompiled
def _meet(module: nn.Module) -> None:
    if is_compiling() or _is_made_by_the_compiler(module):
        return
    try:
        with _lock:
            if id(module) not in _root_of:
                _adopt(module)
    except Exception as error:
        raise_if_interruption(error)
        warn_once("roots", f"cannot annotate {type(module).__name__}: {type(error).__name__}: {error}")


def _is_made_by_the_compiler(module: nn.Module) -> bool:
    module = getattr(module, compat.COMPILED_CHILD, module)
    if isinstance(module, fx.GraphModule):
        return next(module.parameters(), None) is None  # the compiler's graphs take them as inputs
    return type(module).__module__.startswith(compat.PRIVATE_MODULE_PREFIX)


def _adopt(root: nn.Module) -> None:
    members = {id(module): module for module in root.modules()}
    new = members.keys() - _root_of.keys()
    earlier_roots = {_root_of[key] for key in members.keys() - new}
    for key in new:
        _root_of[key] = id(root)
        weakref.finalize(members[key], _root_of.pop, key, None)
    if any(_calls.has_label(key) for key in new):
        return  # the program annotates this model itself
    # A model that holds earlier ones whole renames them. One that borrows layers, as a slice does, must not.
    borrows = any(key in _root_of and key not in members for key in earlier_roots)
    if not borrows:
        _root_of.update(dict.fromkeys(members, id(root)))
    ranges = annotate_modules(root, depth=0 if borrows else None)
    weakref.finalize(root, ranges.remove)
