"""`backward`."""

from __future__ import annotations

from torch.compiler import is_compiling

from rangesvc import _core
from rangesvc.torch import compat
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_BACKWARD = _core.annotate("backward")


def install() -> None:
    compat.replace("run_backward", wrapped(compat.read("run_backward"), _Pass))


def is_the_programs() -> bool:
    """Reentrant checkpointing runs a pass inside a pass, and the compiler runs one on fake tensors."""
    return compat.backward_task_id() == compat.NO_PASS and not is_compiling()


def fills_gradients(kwargs: Keywords) -> bool:
    """`autograd.grad` does not, and has uses in an evaluation too."""
    return bool(kwargs.get("accumulate_grad", True))


class _Pass(Call):
    _is_the_loops = False

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if is_the_programs():
            self._is_the_loops = fills_gradients(kwargs) and loop.before_backward()
            self.open(_BACKWARD)

    def end(self) -> None:
        super().end()
        if self._is_the_loops:
            loop.after_backward()
