"""`evaluation` and `checkpoint`, round the functions of torch and its frameworks that say what they are."""

from __future__ import annotations

import io
import sys
from functools import partial
from threading import get_ident
from types import ModuleType

from rangesvc import _core
from rangesvc._util import when_imported
from rangesvc.torch import compat
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_EVALUATION = _core.annotate("evaluation")
_CHECKPOINT = _core.annotate("checkpoint")


class _Evaluation(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if self.take_loop():
            loop.before_pause(interrupts=True)
        self.open(_EVALUATION)


class _Checkpoint(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if any(type(argument) is io.BytesIO for argument in args[1:2]):  # as when a tensor is pickled
            return
        if self.take_loop():
            loop.before_pause(interrupts=False)
            self.open(_CHECKPOINT)
        elif loop.thread_id != get_ident() and loop.optimizers.alive:
            self.open(_CHECKPOINT)


def install() -> None:
    for name, kind in (("evaluation", _Evaluation), ("checkpoint", _Checkpoint)):
        for place in compat.PAUSES[name]:
            module, _, path = place.partition(":")
            when_imported(module, partial(_wrap, path, kind))


def _wrap(path: str, kind: type[Call], module: ModuleType) -> None:
    """A name that has gone is no loss: the loop still knows most evaluations, and most files, by itself."""
    class_name, _, name = path.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if (original := getattr(owner, name, None)) is None:
        return
    setattr(owner, name, wrapped(original, kind))
    package = sys.modules[module.__name__.rpartition(".")[0]]
    if vars(package).get(name) is original:  # as `torch.save` is
        setattr(package, name, getattr(owner, name))
