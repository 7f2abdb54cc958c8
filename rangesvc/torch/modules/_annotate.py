"""`annotate_modules`: chooses the modules of a model, and names them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from rangesvc import _core, _runtime
from rangesvc._util import warn_once
from rangesvc.torch import compat
from rangesvc.torch.backward import backward_of
from rangesvc.torch.backward import install as install_backward
from rangesvc.torch.modules import _calls, _training

_Pattern = str | type[nn.Module]


class ModuleRanges:
    """Removes the ranges on `remove()`, or at the end of a `with` block. Dropping it leaves them on."""

    def __init__(self, undo: list[Callable[[], None]]) -> None:
        self._undo = undo

    def remove(self) -> None:
        while self._undo:
            self._undo.pop()()

    def __enter__(self) -> ModuleRanges:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[object, ...]:
        """A model may keep its handle. The model's copy has no ranges, so the handle's copy has none."""
        return ModuleRanges, ([],)


def annotate_modules(
    model: nn.Module,
    depth: int | None = None,
    include: _Pattern | Iterable[_Pattern] | None = None,
    backward: bool = True,
    *,
    shapes: bool = False,
    optimizer: torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None = None,
    ddp: bool = False,
) -> ModuleRanges:
    """Give each module of `model` a range under its qualified name, and the model one under its class's.

    `depth` is the most parts that a name may have: 0 is the model alone. `include` holds globs on the
    name or on the class's name, or classes. `backward` adds "NAME (backward)" ranges, `shapes` the inputs'
    shapes, `optimizer` a range for its step, and `ddp` ranges for DistributedDataParallel's communication.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0 up, not {depth!r}")
    patterns = _patterns(include)
    optimizers = _listed(optimizer, lambda item: hasattr(item, "step"), "optimizer must hold optimizers")
    replicated = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
    if not _runtime.takes_part() or not compat.has("modules"):
        return ModuleRanges([])
    if (backward or ddp) and not install_backward():
        backward = ddp = False
    shapes = shapes and compat.has("shapes")

    undo: list[Callable[[], None]] = []
    for name, layers in _named_modules(model, depth):
        if include is None or any(_matches(pattern, name, layers[-1]) for pattern in patterns):
            undo += _label(name, layers, backward, shapes)
    if patterns and not undo:
        warn_once(("include", str(patterns)), f"annotate_modules: no module matches include={include!r}")
    if ddp and not replicated:
        warn_once("ddp", "annotate_modules: ddp=True needs the DistributedDataParallel wrapper as the model")
    undo += [_training.annotate_step(each) for each in optimizers]
    undo += [_training.annotate_reduction(wrapper) for wrapper in replicated if ddp]
    return ModuleRanges(undo)


def annotate_as(name: str, model: nn.Module, depth: int | None, backward: bool) -> ModuleRanges:
    """As `annotate_modules`, with a name for the model and no checks."""
    undo: list[Callable[[], None]] = []
    for index, (own_name, layers) in enumerate(_named_modules(model, depth)):
        undo += _label(own_name if index else name, layers, backward, shapes=False)
    return ModuleRanges(undo)


def _listed(given: object, is_item: Callable[[object], bool], rule: str) -> list[Any]:
    if given is None:
        return []
    items = list(given) if isinstance(given, Iterable) and not is_item(given) else [given]
    for item in items:
        if not is_item(item):
            raise TypeError(f"{rule}, not {type(item).__name__}")
    return items


def _patterns(include: _Pattern | Iterable[_Pattern] | None) -> list[_Pattern]:
    given = _listed(include, lambda item: isinstance(item, (str, type)), "include must hold globs or classes")
    patterns: list[_Pattern] = []
    for item in given:
        patterns += [glob.strip() for glob in item.split(",")] if isinstance(item, str) else [item]
    return patterns


def _matches(pattern: _Pattern, name: str, module: nn.Module) -> bool:
    if isinstance(pattern, type):
        return isinstance(module, pattern)
    return fnmatchcase(name, pattern) or fnmatchcase(class_name(module), pattern)


def class_name(module: nn.Module) -> str:
    kind = type(module)
    if any(base.__name__ == "FSDPModule" for base in kind.__bases__):  # fully_shard() derives a class
        kind = kind.__bases__[-1]
    return module.original_name if isinstance(module, torch.jit.ScriptModule) else kind.__name__


def unwrapped(module: nn.Module) -> list[nn.Module]:
    """`module` and what it wraps, outermost first."""
    is_parallel = isinstance(module, (DistributedDataParallel, nn.DataParallel))
    wrapped = ("module",) if is_parallel else compat.WRAPPED_CHILDREN
    for name, child in module.named_children():
        if name in wrapped:
            return [module, *unwrapped(child)]
    return [module]


def _named_modules(model: nn.Module, depth: int | None) -> Iterator[tuple[str, list[nn.Module]]]:
    """Each module with its wrappers. Breadth first, so a shared one gets its shortest name."""
    seen = set()
    pending: deque[tuple[tuple[str, ...], nn.Module]] = deque([((), model)])
    while pending:
        parts, outermost = pending.popleft()
        layers = unwrapped(outermost)
        module = layers[-1]
        if id(module) not in seen:
            seen.add(id(module))
            yield ".".join(parts) or class_name(module), layers
            if depth is None or len(parts) < depth:
                pending += [((*parts, name), child) for name, child in module.named_children()]


def _label(name: str, layers: list[nn.Module], backward: bool, shapes: bool) -> list[Callable[[], None]]:
    forward = _core.annotate(name, args={"module": class_name(layers[-1])})
    undo: list[Callable[[], None]] = []
    for layer in layers:
        is_wrapped = layer is not layers[0]
        label = _calls.Label(forward, backward_of(forward) if backward else None, shapes, is_wrapped)
        _calls.add(layer, label)
        undo.append(partial(_calls.remove, id(layer), label))
    return undo
