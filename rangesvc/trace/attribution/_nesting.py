"""Which ranges are open on a thread, and in what order, at any moment."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush

import numpy as np

from rangesvc.trace.model import NONE, ROOT, Column, PathTree, SliceKind, Timeline

#: Ranges nested deeper count as part of their ancestor: the text of all paths grows with its square.
MAX_DEPTH = 1000

PROFILER_STEP = "ProfilerStep"
OUTSIDE = 0


class Contexts:
    """A tree of open ranges. Where a path names ranges, a context says which runs of them.

    A context's id is always greater than its parent's. `OUTSIDE` holds no range.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.parent = [OUTSIDE]
        self.slice = [NONE]
        self.depth = [0]
        self._names = timeline.names
        self._slice_names: list[int] = timeline.slices.name.tolist()
        self._first = [OUTSIDE] * len(timeline.slices)  # nearly every slice has one context, and no more
        self._others: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.parent)

    def child(self, parent: int, row: int) -> int:
        first = self._first[row]
        if first and self.parent[first] == parent:
            return first
        if self.depth[parent] >= MAX_DEPTH:
            return parent
        new = len(self.parent)
        if not first:
            self._first[row] = new
        elif (known := self._others.setdefault((parent, row), new)) != new:
            return known
        self.parent.append(parent)
        self.slice.append(row)
        self.depth.append(self.depth[parent] + 1)
        return new

    def extend(self, context: int, rows: list[int]) -> int:
        for row in rows:
            context = self.child(context, row)
        return context

    def slices(self, context: int) -> list[int]:
        """Rows of `Timeline.slices`, outermost first."""
        rows = []
        while context != OUTSIDE:
            rows.append(self.slice[context])
            context = self.parent[context]
        return rows[::-1]

    def paths_in(self, tree: PathTree) -> Column:
        paths = [ROOT]
        for parent, row in zip(self.parent[1:], self.slice[1:], strict=True):
            paths.append(tree.child(paths[parent], self._names[self._slice_names[row]]))
        return np.array(paths, dtype=np.int64)


class _OpenSpans:
    """The open start/end ranges that can own work, as a forest of what the trace calls parent and child."""

    def __init__(self, declared_parent: list[int]) -> None:
        self._declared_parent = declared_parent
        self._parent: dict[int, int] = {}
        self._children: defaultdict[int, set[int]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._parent)

    def add(self, row: int) -> None:
        parent = self._declared_parent[row]
        self._parent[row] = parent = parent if parent in self._parent else NONE
        self._children[parent].add(row)

    def remove(self, row: int) -> None:
        parent = self._parent.pop(row)
        orphans = self._children.pop(row, set())
        self._children[parent].remove(row)
        self._children[parent].update(orphans)
        self._parent.update(dict.fromkeys(orphans, parent))

    def certain(self) -> tuple[list[int], bool]:
        """Those that enclose all the others, outermost first, and whether any others are left."""
        chain, below = list[int](), self._children[NONE]
        while len(below) == 1 and len(chain) < MAX_DEPTH:
            (only,) = below
            chain.append(only)
            below = self._children.get(only, set())
        return chain, len(below) > 1


class Nesting:
    """Sweeps a thread's ranges in time order. A range is open from its start up to, but not at, its end."""

    def __init__(self, timeline: Timeline) -> None:
        slices = self._slices = timeline.slices
        self.contexts = Contexts(timeline)
        #: The context that each swept slice heads.
        self.own = [NONE] * len(slices)
        self._start: list[int] = slices.start.tolist()
        self._end: list[int] = slices.end.tolist()
        self._parent: list[int] = slices.parent.tolist()
        is_span = slices.kind == SliceKind.SPAN
        self._is_span: list[bool] = is_span.tolist()
        self._in_task: list[int] = slices.in_task.tolist()
        holds_thread = (slices.end_thread == slices.thread) & (slices.in_task == 0)
        self._can_own: list[bool] = (~is_span | holds_thread).tolist()
        marker = timeline.names.index(PROFILER_STEP) if PROFILER_STEP in timeline.names else NONE
        self._profiler_steps = set(np.flatnonzero(slices.name == marker).tolist())
        self._stack: list[int] = []
        self._stack_contexts = [OUTSIDE]
        self._spans = _OpenSpans(self._parent)

    def sweep(self, rows: Column) -> tuple[Column, Column, Column]:
        """Take one thread's slices. Return the times when the context changes, the context from each of
        those on, and whether unrelated start/end ranges were left out of it."""
        slices = self._slices
        # Of two with the same extent, a range is outside a module, and a module outside an operator.
        order = rows[np.lexsort((slices.kind[rows], -slices.end[rows], slices.start[rows]))]
        # Flat, in threes: a tuple for each change would keep the garbage collector busy.
        changes = [np.iinfo(np.int64).min, OUTSIDE, False]
        ends: list[tuple[int, int, int]] = []
        for serial, row in enumerate(order.tolist()):
            start = self._start[row]
            while ends and ends[0][0] <= start:
                changes += self._close(heappop(ends)[2])
            if self._open(row):
                heappush(ends, (self._end[row], -serial, row))
                changes += (start, *self._now())
        while ends:
            changes += self._close(heappop(ends)[2])
        times, contexts, ambiguous = np.array(changes, dtype=np.int64).reshape(-1, 3).T
        return times, contexts, ambiguous

    def follow_parents(self) -> None:
        """After the sweeps, move each range under the parent that the trace names, with all that is below it.

        A sweep cannot: the parent may be on a thread that comes later.
        """
        contexts, own = self.contexts, self.own

        def parent_of(row: int) -> int:
            return contexts.slice[contexts.parent[own[row]]]

        def is_misplaced(row: int) -> bool:
            named = self._parent[row]
            return NONE not in (named, own[row], own[named]) and named not in (row, parent_of(row))

        if not any(map(is_misplaced, np.flatnonzero(self._slices.parent != NONE).tolist())):
            return
        moved: set[int] = set()
        for row in np.lexsort((-self._slices.end, self._slices.start)).tolist():  # parents come first
            if own[row] != NONE and contexts.slice[own[row]] == row:
                parent = self._parent[row] if is_misplaced(row) else parent_of(row)
                if parent in moved or parent != parent_of(row):
                    own[row] = contexts.child(own[parent], row)
                    moved.add(row)

    def _open(self, row: int) -> bool:
        if self._is_span[row]:
            parent = self._parent[row]
            known = parent != NONE and self.own[parent] != NONE
            around = OUTSIDE if self._in_task[row] else self._stack_contexts[-1]
            self.own[row] = self.contexts.child(self.own[parent] if known else around, row)
            if self._can_own[row]:
                self._spans.add(row)
            return self._can_own[row]
        stack = self._stack
        position = len(stack)
        if position >= MAX_DEPTH:
            return False
        if row in self._profiler_steps:  # `profiler.step()` is called inside the loop's own ranges
            while position and self._end[stack[position - 1]] < self._end[row]:
                position -= 1
        stack.insert(position, row)
        if position == len(stack) - 1:  # nearly always, and quicker
            self._stack_contexts.append(self.contexts.child(self._stack_contexts[-1], row))
        else:
            self._restack(position)
        if self._spans:
            order = self._merge(self._spans.certain()[0])
            self.own[row] = self.contexts.extend(OUTSIDE, order[: order.index(row) + 1])
        else:
            self.own[row] = self._stack_contexts[position + 1]
        return True

    def _close(self, row: int) -> tuple[int, int, bool]:
        if self._is_span[row]:
            self._spans.remove(row)
        elif self._stack[-1] == row:
            self._stack.pop()
            self._stack_contexts.pop()
        else:
            position = self._stack.index(row)
            del self._stack[position]
            self._restack(position)
        return (self._end[row], *self._now())

    def _restack(self, position: int) -> None:
        contexts = self._stack_contexts
        del contexts[position + 1 :]
        for row in self._stack[position:]:
            contexts.append(self.contexts.child(contexts[-1], row))

    def _now(self) -> tuple[int, bool]:
        if not self._spans:
            return self._stack_contexts[-1], False
        chain, ambiguous = self._spans.certain()
        return self.contexts.extend(OUTSIDE, self._merge(chain)), ambiguous

    def _merge(self, spans: list[int]) -> list[int]:
        """The stack, with each span outside the first range that it contains, or else innermost."""
        order, taken = [], 0
        for row in self._stack:
            while taken < len(spans) and self._contains(spans[taken], row):
                order.append(spans[taken])
                taken += 1
            order.append(row)
        return order + spans[taken:]

    def _contains(self, span: int, row: int) -> bool:
        inside = self._start[span] <= self._start[row] and self._end[row] <= self._end[span]
        return inside and self._start[row] - self._end[row] != self._start[span] - self._end[span]
