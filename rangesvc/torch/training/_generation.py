"""`prefill` and `decode`, in Hugging Face's `generate`.

Each of its loops prepares a forward pass, chooses a token and asks whether to stop. The model's call is no
guide, since it may be compiled, and a long prompt may take several.
"""

from __future__ import annotations

import threading
from types import ModuleType
from typing import Any

from rangesvc import _core, _runtime
from rangesvc._util import when_imported
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_PREFILL = _core.annotate("prefill")
_DECODE = _core.annotate("decode")
_PREPARE = "prepare_inputs_for_generation"


class _PerThread(threading.local):
    generation: _Generation | None = None


_this_thread = _PerThread()


def install() -> None:
    when_imported("transformers.generation.utils", _attach)


def _attach(module: ModuleType) -> None:
    module.GenerationMixin.generate = wrapped(module.GenerationMixin.generate, _Generation)
    module.StoppingCriteriaList.__call__ = wrapped(module.StoppingCriteriaList.__call__, _Choice)
    _follow_preparation(module.GenerationMixin)


def _follow_preparation(kind: type) -> None:
    owner = next(base for base in kind.__mro__ if _PREPARE in vars(base))
    prepare: Any = vars(owner)[_PREPARE]
    if not hasattr(prepare, "_rangesvc_follows"):
        prepare = wrapped(prepare, _Preparation)
        prepare._rangesvc_follows = True
        setattr(owner, _PREPARE, prepare)


class _Generation(Call):
    has_chosen = False
    _outer: _Generation | None = None
    _number: int | None = None

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        self._outer, _this_thread.generation = _this_thread.generation, self
        _follow_preparation(type(args[0]))
        if self.take_loop():
            loop.before_model(args[0], has_gradients=False)
        self._scope = _PREFILL
        _core.enter(_PREFILL)

    def next_token(self) -> None:
        self._end_token()
        scope = _DECODE
        # A program that trains nothing has no other steps. An assistant's tokens are part of its master's.
        if self._outer is None and not loop.optimizers.alive and not loop.has_own_steps:
            loop.has_counted_tokens = True
            self._number = _runtime.window.begin_step()
            scope = _core.annotate("decode", payload=self._number, args={"step": self._number})
        self._scope = scope
        _core.enter(scope)

    def _end_token(self) -> None:
        scope, number, self._scope, self._number = self._scope, self._number, None, None
        self.has_chosen = False
        if scope is not None:
            _core.leave(scope)
        if number is not None:
            _runtime.window.end_step(number)
            _runtime.progress("step")

    def end(self) -> None:
        _this_thread.generation = self._outer
        self._end_token()
        super().end()
        if self.has_loop and loop.evaluation.is_open:
            loop.evaluation.after_model()


class _Choice(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if generation := _this_thread.generation:
            generation.has_chosen = True


class _Preparation(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        if (generation := _this_thread.generation) and generation.has_chosen:
            generation.next_token()
