"""What the steps so far have done. Anything else that runs without gradients is likely an evaluation."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

from torch import nn

_MOST_REMEMBERED = 1000


class Fetch(NamedTuple):
    dataset: int
    has_gradients: bool


class ModelCall(NamedTuple):
    model: int
    has_gradients: bool
    is_training: bool


class Habits:
    """Objects are known by their ids, since a dataset may be a list and a model may have no hash."""

    def __init__(self) -> None:
        self.has_stepped = False
        self._seen: set[Fetch | ModelCall] = set()
        self._trained: weakref.ref[nn.Module] | None = None

    def __contains__(self, event: Fetch | ModelCall) -> bool:
        return event in self._seen

    def learn(self, events: Iterable[Fetch | ModelCall]) -> None:
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.update(events)

    def note_training(self, model: nn.Module) -> None:
        self._trained = weakref.ref(model)

    def is_resting(self) -> bool:
        """Whether the model that was last trained has since been put in `eval()` mode."""
        model = self._trained() if self._trained else None
        return model is not None and not model.training
