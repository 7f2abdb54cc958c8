"""Follows a stream capture, and gives each node the ranges that were open when it was made.

The driver is asked for the graph's size at each range boundary. The nodes since the last answer form a
stretch, which keeps the ranges that were open throughout. So a boundary at which it is unsafe to ask
shortens a path, and never makes it wrong.
"""

from __future__ import annotations

import itertools
import operator
import os
import threading
from bisect import bisect_right
from typing import Any

from rangesvc import _core, _runtime
from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.gpu import Driver, DriverError, load_driver
from rangesvc.graphs import _autograd
from rangesvc.graphs._open_ranges import Stack, ThreadRanges, owners, shared

_DEFAULT_STREAMS = (0, 1)  # these cannot capture, and a query of one is error 906 while another stream does
_PER_THREAD_STREAM = 2  # this handle means another stream on every thread

_numbers = itertools.count(1)
_lock = threading.RLock()
_active: tuple[Capture, ...] = ()


class Capture:
    """One capture, from just after it begins to just before it ends. No method raises."""

    def __init__(self, driver: Driver, stream: int) -> None:
        self.id = f"g{next(_numbers)}"
        self._driver, self._stream = driver, stream
        self._census = driver.census()
        self._driver_id: int | None = None
        self._owner = threading.get_ident()
        self._own = ThreadRanges()
        self._helpers: dict[int, ThreadRanges] = {}  # autograd's threads
        self._at_start: Stack = ()
        # What has been open throughout the current stretch: the owner's ranges, then an autograd thread's.
        self._outer: Stack = ()
        self._inner: Stack = ()
        self._contested = False
        self._ends: list[int] = []  # the graph's size at the end of each stretch
        self._stretches: list[tuple[Stack, Stack]] = []

    def finish(self) -> dict[str, Any] | None:
        """The graph in the file's form, or None if its labels were lost."""
        with _lock:
            if self not in _active:
                return None
            self.abandon()
            try:
                return self._snapshot()
            except Exception as error:
                self._lose(error)
                return None

    def abandon(self) -> None:
        with _lock:
            _set_active(tuple(capture for capture in _active if capture is not self))

    def _lose(self, error: Exception) -> None:
        self.abandon()
        raise_if_interruption(error)
        warn_once(("graph", os.getpid(), self.id), f"graph {self.id} has no labels: {error}")

    def _start(self) -> None:
        self._close_stretch()  # a capture can add to a graph that has nodes already
        self._own.refresh()
        self._outer = self._at_start = self._own.stack
        _set_active((*_active, self))

    def _graph(self) -> int:
        """An error can free the graph at any time, so its handle is never kept."""
        found = self._driver.capture_of(self._stream)
        if found is None or self._driver_id not in (None, found[0]):
            raise DriverError("its stream is not capturing it")
        self._driver_id, graph = found
        return graph

    def _close_stretch(self) -> None:
        count, before = self._census.count(self._graph()), self._ends[-1] if self._ends else 0
        if count < before:
            raise DriverError("nodes left the graph during its capture")
        if count > before:
            self._ends.append(count)
            self._stretches.append((self._outer, self._inner))

    def _on_boundary(self, scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
        thread = threading.get_ident()
        if handle is not None and not beginning:
            for other, ranges in [(self._owner, self._own), *self._helpers.items()]:
                if other != thread:
                    ranges.disown(handle)
        if thread == self._owner:
            self._owner_moves(scope, handle, beginning)
        elif self._stream != _PER_THREAD_STREAM and _autograd.is_autograd_thread():
            self._helper_moves(thread, scope, handle, beginning)

    def _helper_is_busy(self, besides: int) -> bool:
        return any(ranges.is_in_nested_range for thread, ranges in self._helpers.items() if thread != besides)

    def _owner_runs(self) -> None:
        """The owner is not waiting, so it may have made any node of this stretch."""
        self._own.refresh()
        self._outer, self._inner = shared(self._outer, self._own.stack), ()

    def _owner_moves(self, scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
        self._owner_runs()
        shares_backward = bool(self._helpers) and _autograd.is_in_backward()  # it runs the CPU's nodes itself
        self._contested = shares_backward or self._helper_is_busy(besides=self._owner)
        if not self._contested:  # graphs are not thread-safe
            self._close_stretch()
        self._own.change(scope, handle, beginning)
        self._outer = shared(self._outer, self._own.stack) if self._contested else self._own.stack

    def _helper_moves(
        self, thread: int, scope: _core.Scope, handle: _core.Span | None, beginning: bool
    ) -> None:
        ranges = self._helpers.setdefault(thread, ThreadRanges())
        ranges.refresh()
        alone = not (
            self._contested
            or self._helper_is_busy(besides=thread)
            or _autograd.may_work_for_another(self._owner)
        )
        self._inner = shared(self._inner, ranges.stack) if alone else ()
        if alone:
            self._close_stretch()
        ranges.change(scope, handle, beginning)
        if alone:
            self._outer, self._inner = self._own.stack, ranges.stack

    def _snapshot(self) -> dict[str, Any]:
        if threading.get_ident() == self._owner:
            self._owner_runs()
        self._close_stretch()
        graph = self._graph()
        handles = self._driver.nodes(graph)
        index_of = {handle: index for index, handle in enumerate(handles)}
        edges = [(index_of[source], index_of[target]) for source, target in self._driver.edges(graph)]
        ages = self._census.ages(handles, edges)
        nodes = self._driver.describe(handles, self._stream)

        throughout = shared(self._at_start, self._own.stack)
        labels = [_label(outer, inner, throughout) for outer, inner in self._stretches]
        for node, age in zip(nodes, ages, strict=True):
            path, args = labels[bisect_right(self._ends, age)]
            node["deps"], node["path"] = [], list(path)
            if args:
                node["args"] = dict(args)
        for source, target in sorted(set(edges)):
            nodes[target]["deps"].append(source)
        captured_in = [entry.name for entry in owners(throughout)]
        return {"id": self.id, "vendor": self._driver.vendor, "captured_in": captured_in, "nodes": nodes}


def _label(outer: Stack, inner: Stack, throughout: Stack) -> tuple[list[str], dict[str, Any]]:
    ranges = owners(entry for entry in outer if entry not in throughout) + owners(inner)
    args = {key: value for entry in ranges if entry.args for key, value in entry.args.items()}
    return [entry.name for entry in ranges], args


def begin(stream: int, vendor: str | None = None) -> Capture | None:
    """Follow the capture that this thread has just begun on `stream`. None if there can be none to follow."""
    try:
        stream = operator.index(stream)
        if stream in _DEFAULT_STREAMS:
            raise OSError("the default stream cannot capture: pass the stream on which the capture began")
        capture = Capture(load_driver(vendor), stream)
    except Exception as error:
        raise_if_interruption(error)
        warn_once(("graphs", str(error)), f"captured graphs get no labels: {error}")
        return None
    with _lock:
        try:
            capture._start()
        except Exception as error:
            capture._lose(error)
    return capture


def _set_active(captures: tuple[Capture, ...]) -> None:
    global _active
    _active = captures
    _runtime.watch(_on_boundary, bool(captures))


def _on_boundary(scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
    with _lock:
        for capture in _active:
            try:
                capture._on_boundary(scope, handle, beginning)
            except Exception as error:
                capture._lose(error)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _set_active(())


os.register_at_fork(after_in_child=_after_fork)
