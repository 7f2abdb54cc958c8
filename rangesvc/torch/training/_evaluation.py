"""The range of an evaluation that no framework announces."""

from __future__ import annotations

import weakref
from threading import get_ident

from rangesvc import _core


class Evaluation:
    """Open while its loader is being read. With no loader, it has a part for each call of a model."""

    def __init__(self) -> None:
        self.is_open = False
        self._scope: _core.Scope | None = None
        self._batches: weakref.ref[object] | None = None
        self._thread = 0
        self.has_run_a_model = False

    def reads(self, batches: object) -> bool:
        return self._batches is not None and self._batches() is batches

    def begin(self, batches: object | None) -> None:
        """Or go on. `batches` is the iterator that feeds it."""
        if batches is not None and not self.reads(batches):
            self._batches, self._thread = weakref.ref(batches, self._on_drop), get_ident()
        if not self.is_open:
            self.is_open = True
            self._scope = _core.annotate("evaluation")
            (_core.enter_continued if self.has_run_a_model else _core.enter)(self._scope)

    def after_model(self) -> None:
        self.has_run_a_model = True
        if self._batches is None:
            self.close()

    def close(self) -> None:
        """Until a model has run, it may have been a step's fetch that we took for an evaluation's."""
        self._batches = None
        if self.is_open and self._scope is not None:
            self.is_open = False
            (_core.confirm if self.has_run_a_model else _core.retract)(self._scope)

    def end(self) -> None:
        self.close()
        self.has_run_a_model = False

    def _on_drop(self, reference: object) -> None:
        if get_ident() == self._thread:
            self.close()
