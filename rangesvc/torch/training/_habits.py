"""What the steps so far have done. Anything else that runs without gradients is likely an evaluation."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from torch import nn

# Objects are known by their ids, since a dataset may be a list and a model may have no hash.
#: The dataset's id, and whether gradients are on.
Fetch = tuple[int, bool]
#: The model's id, whether gradients are on, and whether it is in `train()` mode.
ModelCall = tuple[int, bool, bool]

_MOST_REMEMBERED = 1000


class Habits(set[Fetch | ModelCall]):
    has_stepped = False
    #: The model that was last called with gradients, in `train()` mode.
    trained: weakref.ref[nn.Module] | None = None

    def learn(self, events: Iterable[Fetch | ModelCall]) -> None:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self.update(events)

    def is_resting(self) -> bool:
        """Whether that model has since been put in `eval()` mode."""
        model = self.trained() if self.trained else None
        return model is not None and not model.training
