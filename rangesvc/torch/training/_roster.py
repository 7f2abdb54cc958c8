"""The program's optimizers, and which of them a step still waits for."""

from __future__ import annotations

import weakref

from torch import nn
from torch.optim import Optimizer


class Roster:
    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self._idle: set[int] = set()  # those that a step has waited for in vain
        self.stepped: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._alive)

    def add(self, optimizer: Optimizer) -> None:
        self._alive[id(optimizer)] = optimizer
        self._idle.discard(id(optimizer))

    def note_step(self, optimizer: Optimizer) -> None:
        if id(optimizer) in self._idle or id(optimizer) not in self._alive:
            self.add(optimizer)
        self.stepped.add(id(optimizer))

    def have_all_stepped(self) -> bool:
        if len(self._alive) == 1:
            return True
        alive = dict(self._alive)
        # An optimizer that was replaced, or that wraps another, shares its parameters.
        done = {_first_parameter(alive[key]) for key in self.stepped & alive.keys()}
        return all(_first_parameter(alive[key]) in done for key in alive.keys() - self._idle - self.stepped)

    def end_step(self, in_vain: bool) -> None:
        if in_vain:
            self._idle = set(self._alive) - self.stepped
        self.stepped.clear()

    def trains(self, model: nn.Module) -> bool:
        own = set(map(id, model.parameters()))
        groups = (group for optimizer in self._alive.values() for group in optimizer.param_groups)
        return any(id(parameter) in own for group in groups for parameter in group["params"])


def _first_parameter(optimizer: Optimizer) -> int | None:
    return next((id(parameter) for group in optimizer.param_groups for parameter in group["params"]), None)
