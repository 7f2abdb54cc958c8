"""`fetch`, for the wait on a DataLoader, and `DataLoader.start`, for the start of its workers."""

from __future__ import annotations

import weakref

from torch.utils.data import DataLoader, IterableDataset

from rangesvc import _core, _runtime
from rangesvc._util import END_OF_DATA
from rangesvc.torch import compat
from rangesvc.torch.training._loop import loop
from rangesvc.torch.training._wrapping import Arguments, Call, Keywords, wrapped

_FETCH = _core.annotate("fetch")
_START = _core.annotate("DataLoader.start")
_lengths: dict[int, int] = {}  # by the iterator's id


def install() -> None:
    compat.replace("next_batch", wrapped(compat.read("next_batch"), _Fetch))
    DataLoader.__iter__ = wrapped(DataLoader.__iter__, _Start)  # type: ignore[method-assign]


class _Start(Call):
    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        loader = args[0]
        if self.take_loop():
            loop.before_pass_over(loader.dataset)
        if loader.num_workers:
            self.open(_START)


class _Fetch(Call):
    _batches: object = None
    _began_step = False

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        batches = args[0]
        dataset = compat.dataset_of(batches)
        if self.take_loop():
            self._batches = batches
        if compat.batches_taken(batches) == _length(batches, dataset):
            return  # the likely end, where no tool should see a step or a fetch begin
        if self._batches is not None:
            self._began_step = loop.before_fetch(batches, dataset)
        self.open(_FETCH)

    def end(self) -> None:
        has_run_out = self.raised is StopIteration
        if has_run_out and self._scope is not None:
            _core.mark(END_OF_DATA)  # a vendor's tool cannot take a range back
            _core.discard(self._scope)
            self._scope = None
        super().end()
        if has_run_out and self._batches is not None:
            loop.after_last_fetch(self._batches, self._began_step)


def _length(batches: object, dataset: object) -> int:
    """A sampler may be slow to tell, so it is asked once for each pass."""
    if id(batches) not in _lengths:
        is_stream = isinstance(dataset, IterableDataset)
        _lengths[id(batches)] = -1 if is_stream else _runtime.expected_length(batches, batches)
        weakref.finalize(batches, _lengths.pop, id(batches), None)
    return _lengths[id(batches)]
