"""`DDP.wait`: for the other ranks' gradients at the end of a backward pass, and for their buffers."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from rangesvc import _core
from rangesvc.torch import compat
from rangesvc.torch.backward import DDP_WAIT
from rangesvc.torch.compat import uncompiled
from rangesvc.torch.modules import Living, on_new_model
from rangesvc.torch.training._backward import fills_gradients, is_the_programs
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_wrappers: Living[DistributedDataParallel] = Living()


def install() -> None:
    on_new_model.append(_find_wrappers)
    if compat.has("DDP's broadcasts"):
        compat.replace("broadcast_buffers", wrapped(compat.read("broadcast_buffers"), _Broadcast))


def _find_wrappers(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, DistributedDataParallel):
            _wrappers.add(module)
            _wrap_passes()


@cache
def _wrap_passes() -> None:
    compat.replace("run_backward", wrapped(compat.read("run_backward"), _Reduction))


class _Broadcast(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        self.open(DDP_WAIT)


class _Reduction(Call):
    _hook: Any = None

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if not (is_the_programs() and fills_gradients(kwargs)) or compat.may_compile_autograd():
            return
        # DDP sets this in a forward pass whose gradients it will reduce, and so not under `no_sync`.
        if any(ddp.require_forward_param_sync for ddp in _wrappers.objects()):
            root = args[0][0]
            with compat.DisableTorchFunction():
                node = root.grad_fn if isinstance(root, torch.Tensor) else root.node
            if node is not None:
                self._hook = node.register_prehook(_queue_wait)

    def end(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            _core.leave(DDP_WAIT)  # it is still open if the wait raised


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
