"""`annotate_training`: finds the loop of a program that has no annotations. Importing this imports torch.

`_data`, `_models`, `_backward`, `_optimizers`, `_pauses`, `_generation`, `_ddp` and `_collectives` each
wrap one kind of call, through `_wrapping`. `_loop` decides from them where steps begin and end.
"""

from functools import cache

import torch.distributed

from rangesvc import _runtime
from rangesvc.torch import compat
from rangesvc.torch.training import (
    _backward,
    _collectives,
    _data,
    _ddp,
    _generation,
    _loop,
    _models,
    _optimizers,
    _pauses,
)

__all__ = ["annotate_training", "annotate_waits", "is_annotating"]


def annotate_training() -> None:
    """Give this process's training loop its ranges, from now on. A second call does nothing.

    They are `step`, `fetch`, each model's own, `backward`, `optimizer.step`, the waits for collectives,
    `evaluation` and `checkpoint`, and `prefill` and `decode` in Hugging Face's `generate`.
    """
    if not _runtime.is_disabled() and compat.has("training"):
        _install()


def is_annotating() -> bool:
    return bool(_install.cache_info().currsize)


@cache
def _install() -> None:
    for part in (_loop, _data, _models, _backward, _optimizers, _pauses, _generation):
        part.install()
    annotate_waits()


@cache
def annotate_waits() -> None:
    """Only the ranges in which a rank waits for the others, which `--modules` needs as well."""
    if torch.distributed.is_available() and not _runtime.is_disabled() and compat.has("training"):
        _ddp.install()
        _collectives.install()
