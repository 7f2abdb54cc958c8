"""The program's optimizers, and which of them a step still waits for."""

from __future__ import annotations

from torch import nn
from torch.optim import Optimizer

from rangesvc.torch.modules import Living


class Roster:
    def __init__(self) -> None:
        self.alive: Living[Optimizer] = Living()
        self.stepped: set[int] = set()
        self._idle: set[int] = set()  # those that a step has waited for in vain

    def add(self, optimizer: Optimizer) -> None:
        self.alive.add(optimizer)
        self._idle.discard(id(optimizer))

    def note_step(self, optimizer: Optimizer) -> None:
        key = id(optimizer)
        if key in self._idle or key not in self.alive:
            self.add(optimizer)
        self.stepped.add(key)

    def have_all_stepped(self) -> bool:
        if self.alive.keys() <= self.stepped | self._idle:
            return True
        # An optimizer that was replaced, or that wraps another, shares its parameters.
        optimizers = [each for each in self.alive.objects() if id(each) not in self._idle]
        done = {_first_parameter(each) for each in optimizers if id(each) in self.stepped}
        return all(_first_parameter(each) in done for each in optimizers)

    def stop_waiting(self) -> None:
        self._idle = self.alive.keys() - self.stepped

    def trains(self, model: nn.Module) -> bool:
        own = set(map(id, model.parameters()))
        groups = (group for optimizer in self.alive.objects() for group in optimizer.param_groups)
        return any(id(parameter) in own for group in groups for parameter in group["params"])


def _first_parameter(optimizer: Optimizer) -> int | None:
    return next((id(parameter) for group in optimizer.param_groups for parameter in group["params"]), None)
