"""Tells the loop of each call of a model. The model's range is that of `modules/`."""

from __future__ import annotations

from functools import partial

from torch import is_grad_enabled, nn

from rangesvc.torch.modules import Living, decorate_model_calls
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_models: Living[nn.Module] = Living()


def install() -> None:
    decorate_model_calls(partial(wrapped, kind=_Forward))


class _Forward(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if self.take_loop() and not loop.is_in_backward and _is_a_model(args[0]):
            loop.before_model(args[0], is_grad_enabled())

    def end(self) -> None:
        super().end()
        if self.has_loop and loop.evaluation.is_open:
            loop.evaluation.after_model()


def _is_a_model(module: nn.Module) -> bool:
    """A loss, a metric or a transform has no parameters, and runs in evaluations and steps alike."""
    if id(module) in _models:
        return True
    if next(module.parameters(), None) is None:
        return False
    _models.add(module)
    return True
