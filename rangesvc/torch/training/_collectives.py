"""Ranges for the host's waits on collectives. Without them, a rank that waits looks like one that works."""

from __future__ import annotations

import sys
from functools import wraps
from types import FrameType
from typing import Any

import torch.distributed
from torch.compiler import is_dynamo_compiling

from rangesvc import _core
from rangesvc.torch.compat import passes_through, uncompiled

_FSDP_WAIT = _core.annotate("FSDP.wait", args={"phase": "communication"})
_OTHER_WAIT = _core.annotate("distributed.wait", args={"phase": "communication"})


def install() -> None:
    # The compiler knows `all_reduce` and its like by identity, so those stay as they are.
    plain_wait = torch.distributed.Work.wait

    # pybind11 tells an override from the method that it calls by this frame's name and first parameter.
    @wraps(plain_wait)
    @passes_through
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not _core.is_heard():
            return plain_wait(self, *args, **kwargs)
        with _wait_for_caller(sys._getframe().f_back):
            return plain_wait(self, *args, **kwargs)

    torch.distributed.Work.wait = wait  # type: ignore[method-assign]


@uncompiled
def _wait_for_caller(frame: FrameType | None) -> _core.Scope:
    while frame is not None and (module := str(frame.f_globals.get("__name__"))).startswith(
        "torch.distributed"
    ):
        if module.startswith("torch.distributed.fsdp"):
            return _FSDP_WAIT
        frame = frame.f_back
    return _OTHER_WAIT
