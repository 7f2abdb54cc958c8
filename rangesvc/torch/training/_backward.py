"""`backward`, and inside it `DDP.wait`."""

from __future__ import annotations

from typing import Any

import torch

from rangesvc import _core
from rangesvc.torch import compat
from rangesvc.torch.backward import DDP_WAIT
from rangesvc.torch.compat import uncompiled
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._models import replicated
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_BACKWARD = _core.annotate("backward")
_NO_PASS = -1


def install() -> None:
    compat.replace("run_backward", wrapped(compat.read("run_backward"), _Pass))


class _Pass(Call):
    _is_the_loops = False
    _hook: Any = None

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        # Reentrant checkpointing runs a pass inside a pass, and the compiler runs one on fake tensors.
        if compat.backward_task_id() != _NO_PASS or torch.compiler.is_compiling():
            return
        # `autograd.grad` has uses in an evaluation too.
        accumulates = kwargs.get("accumulate_grad", True)
        if accumulates:
            self._is_the_loops = loop.before_backward()
        self.open(_BACKWARD)
        if accumulates and replicated and _core.is_heard():
            self._expect_ddp(args[0])

    def _expect_ddp(self, outputs: Any) -> None:
        # DDP sets this in a forward pass whose gradients it will reduce, and so not under `no_sync`.
        reduces = any(ddp.require_forward_param_sync for ddp in replicated.objects())
        if reduces and isinstance(outputs[0], torch.Tensor) and not compat.may_compile_autograd():
            with compat.DisableTorchFunction():
                node = outputs[0].grad_fn
            if node is not None:
                self._hook = node.register_prehook(_queue_wait)

    def end(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            _core.leave(DDP_WAIT)  # it is still open if the wait raised
        super().end()
        if self._is_the_loops:
            loop.after_backward()


@uncompiled
def _queue_wait(gradients: object) -> None:
    """DDP waits in a callback at the end of the pass. This runs first, so ours is ahead of it."""
    compat.at_end_of_pass(_begin_wait)


@uncompiled
def _begin_wait() -> None:
    _core.enter(DDP_WAIT)
    compat.at_end_of_pass(_end_wait)


@uncompiled
def _end_wait() -> None:
    _core.leave(DDP_WAIT)
