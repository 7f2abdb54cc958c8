"""`torch.cuda.nvtx`. Its functions stay as they are, and call us in place of their binding in C."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

import torch
from torch.compiler import is_compiling

from rangesvc import _core, _runtime
from rangesvc.torch import compat
from rangesvc.torch.compat import passes_through, uncompiled

#: The backend whose tool hears torch's NVTX calls. A ROCm build makes them to ROCTX.
NVTX_BACKEND = "rocm" if torch.version.hip else "nvtx"
_NO_RANGE = -1


@cache
def hear_cuda_nvtx() -> None:
    if compat.has("torch.cuda.nvtx"):
        compat.replace("nvtx_binding", _Listener(compat.read("nvtx_binding")))


class _Depth(threading.local):
    count = 0


class _MissingBinding:
    """Answers as NVTX does, on a build whose own stub would raise."""

    def __init__(self) -> None:
        self._depth = _Depth()

    def rangePushA(self, message: str) -> int:
        self._depth.count += 1
        return self._depth.count - 1

    def rangePop(self) -> int:
        if not self._depth.count:
            return _NO_RANGE
        self._depth.count -= 1
        return self._depth.count

    def rangeStartA(self, message: str) -> int:
        return 0

    def rangeEnd(self, range_id: int) -> None:
        pass

    def markA(self, message: str) -> None:
        pass


class _Listener:
    """The compiler calls these as it traces, to learn what they return. Those calls are no ranges."""

    def __init__(self, binding: Any) -> None:
        self._torchs_own = binding
        self._started = _runtime.NumberedRanges()
        heard_by: tuple[str, ...] = ()
        if hasattr(binding, "rangeStartA"):  # the stub lacks it
            heard_by = (NVTX_BACKEND,)
        self._binding = binding if heard_by else _MissingBinding()
        self._origin = _runtime.register_origin("nvtx", "torch", heard_by=heard_by)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torchs_own, name)

    @uncompiled
    def rangePushA(self, message: str) -> Any:
        depth = self._binding.rangePushA(message)
        if not (is_compiling() and compat.compilation_on_thread()):
            _core.push_heard(_core.heard_scope(self._origin, message))
        return depth

    @uncompiled
    def rangePop(self) -> Any:
        if not (is_compiling() and compat.compilation_on_thread()):
            _core.pop_heard(None)
        return self._binding.rangePop()

    @passes_through
    def rangeStartA(self, message: str) -> Any:
        tools_id = self._binding.rangeStartA(message)
        # In compiled code a new id would recompile what follows, and the compiler may drop the end.
        if _core.in_compiled_function() or (is_compiling() and compat.compilation_on_thread()):
            return tools_id
        return self._started.start(_core.heard_scope(self._origin, message), tools_id)

    @uncompiled
    def rangeEnd(self, range_id: int) -> Any:
        if is_compiling() and compat.compilation_on_thread():
            return None
        return self._binding.rangeEnd(self._started.end(range_id))

    @uncompiled
    def markA(self, message: str) -> Any:
        result = self._binding.markA(message)
        if not (is_compiling() and compat.compilation_on_thread()):
            _core.mark_heard(_core.heard_scope(self._origin, message))
        return result
