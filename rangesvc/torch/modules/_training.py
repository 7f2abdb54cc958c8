"""Ranges for an optimizer's step and for DDP's communication. Each function returns what undoes it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.parallel import DistributedDataParallel

from rangesvc import _core
from rangesvc.torch.backward import REDUCED_BY
from rangesvc.torch.compat import passes_through

# An entry for each handle that wants the range. An empty list leaves the wrapper in place, and silent.
_step_scopes: weakref.WeakKeyDictionary[Any, list[_core.Scope]] = weakref.WeakKeyDictionary()


def annotate_step(optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    """Wraps `step`, as a learning-rate scheduler does: a post hook would not run after an error."""
    if optimizer not in _step_scopes:
        _step_scopes[optimizer] = []
        wrap_step(optimizer, partial(_in_range, _step_scopes[optimizer]))
    scopes = _step_scopes[optimizer]
    scopes.append(_core.annotate("optimizer.step", args={"optimizer": type(optimizer).__name__}))
    return lambda: scopes.remove(scopes[-1])


def _in_range(scopes: list[_core.Scope], plain: Callable[..., Any]) -> Callable[..., Any]:
    @passes_through
    def in_range(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not scopes:
            return plain(self, *args, **kwargs)
        with scopes[-1]:
            return plain(self, *args, **kwargs)

    return in_range


def wrap_step(optimizer: Any, decorate: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Decorate the `step` of this one optimizer, as if it were a method of its class."""
    patched, kind, reference = vars(optimizer).get("step"), type(optimizer), weakref.ref(optimizer)

    @decorate
    @passes_through
    def in_range(self: Any, *args: Any, **kwargs: Any) -> Any:
        return patched(*args, **kwargs) if patched else kind.step(self, *args, **kwargs)

    if getattr(kind, "__getstate__", None) is not torch.optim.Optimizer.__getstate__:
        # Its copies and pickles take `step` along, and only a bound method then follows the new object.
        optimizer.step = MethodType(wraps(patched or kind.step)(in_range), optimizer)
        return

    @wraps(patched or kind.step)
    @passes_through
    def step(*args: Any, **kwargs: Any) -> Any:  # not a bound method, whose cycle would keep the state alive
        return in_range(reference(), *args, **kwargs)

    step.__func__ = in_range  # type: ignore[attr-defined]  # what a later scheduler wraps
    optimizer.step = step


def annotate_reduction(ddp: DistributedDataParallel) -> Callable[[], None]:
    """Marks the accumulators that DDP hooks. A communication hook would stay, and round otherwise."""
    with torch.enable_grad():
        trained = [parameter for parameter in ddp.parameters() if parameter.requires_grad]
        notes: list[Any] = [torch.autograd.graph.get_gradient_edge(each).node.metadata for each in trained]
    reference = weakref.ref(ddp)
    for note in notes:
        note.setdefault(REDUCED_BY, []).append(reference)

    def undo() -> None:
        for note in notes:
            note[REDUCED_BY].pop()

    return undo
