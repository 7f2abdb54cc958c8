"""`optimizer.step`, for every optimizer.

torch's public hooks run inside its own `Optimizer.step#...` event, so a step that ended in one would cross
that event in a profiler's trace. They also miss an error, and a compiled optimizer.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from functools import cache, partial, wraps
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from rangesvc import _core
from rangesvc._util import CUT_SHORT
from rangesvc.torch import compat, profiler
from rangesvc.torch.compat import passes_through
from rangesvc.torch.modules import wrap_step
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import (
    Arguments,
    Call,
    Function,
    Keywords,
    guarded,
    wrapped,
)


class _PerThread(threading.local):
    is_stepping = False


_this_thread = _PerThread()


def install() -> None:
    prepare_step = compat.read("prepare_step")

    @wraps(prepare_step)
    def prepare(optimizer: Optimizer) -> None:  # torch calls this for each new or unpickled optimizer
        prepare_step(optimizer)
        if not is_dynamo_compiling():
            guarded(_follow, optimizer)

    compat.replace("prepare_step", prepare)
    for optimizer in _made_already():
        _follow(optimizer)
        if "step" in vars(optimizer):  # a scheduler holds the method that was there before ours
            wrap_step(optimizer, partial(wrapped, kind=_Step))


def _made_already() -> Iterator[Optimizer]:
    kinds: list[type] = [Optimizer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # torch marks the `step` of a class once it has an instance. If none has, the heap need not be searched.
    used = [kind for kind in kinds if hasattr(getattr(kind, "step", None), "hooked")]
    for referrer in gc.get_referrers(*used) if used else ():
        if type(referrer) in used and "param_groups" in vars(referrer):
            yield referrer


def _follow(optimizer: Optimizer) -> None:
    kind: Any = type(optimizer)
    if not hasattr(kind.step, "_rangesvc_follows"):
        kind.step = wrapped(kind.step, _Step)
        kind.step._rangesvc_follows = True
    loop.on_new_optimizer(optimizer)


class _Step(Call):
    """The range leaves out a closure, in which Lightning and L-BFGS run forward and backward."""

    _optimizer: Optimizer | None = None
    _is_outermost = False
    _range: _core.Scope | None = None
    _has_begun = False
    _hook: Any = None

    def begin(self, args: Arguments, kwargs: Keywords) -> Arguments | None:
        optimizer = self._optimizer = args[0]
        if _this_thread.is_stepping:  # a wrapper calls the optimizer that it holds, or its base class
            return None
        self._is_outermost = _this_thread.is_stepping = True
        scope = _scope_for(type(optimizer).__name__)
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self.open(scope)
            return None
        self._range = scope
        loop.before_closure()
        if profiler.gate["recording"]:  # the range begins inside torch's event, so it must end there too
            self._hook = optimizer.register_step_post_hook(lambda *_: guarded(self._suspend))
        if len(args) > 1:
            return (optimizer, self._outside(closure), *args[2:])
        kwargs["closure"] = self._outside(closure)
        return None

    def _outside(self, closure: Function) -> Function:
        @wraps(closure)
        @passes_through
        def outside(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return closure(*args, **kwargs)
            guarded(self._suspend)
            result = closure(*args, **kwargs)
            guarded(self._resume)
            return result

        return outside

    def _resume(self) -> None:
        if self._range is not None and self._has_begun:
            self._scope = self._range
            _core.enter_continued(self._range)
        elif self._range is not None:
            self.open(self._range)
            self._has_begun = self._scope is not None

    def _suspend(self) -> None:
        if self._scope is not None:
            _core.leave(self._scope)
            self._scope = None

    def end(self) -> None:
        if self._is_outermost:
            _this_thread.is_stepping = False
        self._suspend()
        self._range = None  # the optimizer may have kept the closure
        if self._hook is not None:
            self._hook.remove()
        if self.raised and self._is_outermost:  # in a closure, this may be long before the step's end
            _core.mark(CUT_SHORT)
        if self._optimizer is not None:
            loop.after_optimizer(self._optimizer, self._is_outermost)


@cache
def _scope_for(class_name: str) -> _core.Scope:
    return _core.annotate("optimizer.step", args={"optimizer": class_name})
