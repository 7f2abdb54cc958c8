"""`annotate_training`: finds the loop of a program that has no annotations. Importing this imports torch.

`_data`, `_models`, `_backward`, `_optimizers`, `_pauses`, `_generation` and `_collectives` each wrap one
kind of call, through `_wrapping`. They tell `_loop`, which decides where steps and evaluations begin and end.
"""

from functools import cache

from rangesvc import _runtime
from rangesvc.torch import compat
from rangesvc.torch.training import (
    _backward,
    _collectives,
    _data,
    _generation,
    _loop,
    _models,
    _optimizers,
    _pauses,
)

__all__ = ["annotate_training"]


def annotate_training() -> None:
    """Give this process's training loop its ranges, from now on. A second call does nothing.

    They are `step`, `fetch`, each model's own, `backward`, `optimizer.step`, the waits for collectives,
    `evaluation` and `checkpoint`, and `prefill` and `decode` in Hugging Face's `generate`.
    """
    if not _runtime.is_disabled() and compat.has("training"):
        _install()


@cache
def _install() -> None:
    for part in (_loop, _data, _models, _backward, _optimizers, _pauses, _generation, _collectives):
        part.install()
