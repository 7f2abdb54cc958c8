"""Works graphs out from a trace of their capture, or of the same steps run eagerly.

Matching lets a node go without an event, so a node too many costs little. A node too few, or a dependency
that is not real, could give a wrong label: when in doubt, the node goes in and the dependency stays out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from rangesvc.trace.attribution import (
    Attribution,
    Capture,
    attribute,
    find_captures,
    label_of,
    split_context,
)
from rangesvc.trace.attribution.replays import Graph, GraphLabels, Node
from rangesvc.trace.model import (
    NONE,
    CallKind,
    Column,
    Label,
    Timeline,
    TraceError,
    WorkKind,
    covers,
    rows_by_value,
)

_NODE_CALLS = {
    "kernel": [CallKind.LAUNCH_KERNEL],
    "memcpy": [
        CallKind.ASYNC_COPY,
        CallKind.ASYNC_COPY_TO_HOST,
        CallKind.BLOCKING_COPY,
        CallKind.BLOCKING_COPY_TO_HOST,
    ],
    "memset": [CallKind.MEMSET],
    "graph": [CallKind.LAUNCH_GRAPH],
}
_NODE_TYPES = {WorkKind.KERNEL: "kernel", WorkKind.COPY: "memcpy", WorkKind.MEMSET: "memset"}


def infer_graphs(timeline: Timeline, *, modules: bool, ops: bool) -> GraphLabels:
    found = attribute(timeline, modules=modules, ops=ops)
    captures = find_captures(timeline)
    captured = _Captured(found, captures)
    graphs = [graph for graph in map(captured.graph, captures) if graph.nodes]
    if not any(node.name for graph in graphs for node in graph.nodes):
        # Without steps, what ran beside a capture is set-up rather than the captured work.
        eager = _Eager(found)
        is_nameless, graphs = bool(graphs), list(eager.steps())
        if is_nameless and not graphs:
            raise TraceError(
                f"{timeline.path}: its captured launches name no kernels, as is usual with CUDA; "
                "give a trace of one eager step, or record the graphs with RANGE_GRAPHS"
            )
        graphs = graphs or list(eager.whole())
    if not graphs:
        raise TraceError(
            f"{timeline.path}: this trace has no labels to give: it holds neither a whole graph capture "
            "nor GPU work that was launched eagerly; record both CPU and GPU activity"
        )
    return GraphLabels(_distinct(graphs), inferred=True)


def _distinct(graphs: Iterable[Graph]) -> list[Graph]:
    """Graphs that differ in args alone become one, with the args on which they agree."""
    kept: dict[object, Graph] = {}
    for graph in graphs:
        nodes = tuple((n.type, n.name, n.grid, n.block, tuple(n.deps), n.path) for n in graph.nodes)
        first = kept.setdefault((graph.captured_in, nodes), graph)
        for node, twin in zip(first.nodes, graph.nodes, strict=True):
            if node.args != twin.args:
                node.args = {k: v for k, v in node.args.items() if k in twin.args and twin.args[k] == v}
    for number, graph in enumerate(kept.values(), start=1):
        graph.id = f"traced {number}"
    return list(kept.values())


def _without_work(timeline: Timeline, rows: Column) -> Column:
    """Those of the calls from which nothing ran. A driver call inside a runtime call is the same launch."""
    calls, launch = timeline.calls, timeline.work.launch
    ran = np.unique(launch[launch != NONE])
    idle = np.setdiff1d(rows, ran)
    keep = np.ones(len(idle), dtype=bool)
    for thread, at in rows_by_value(calls.thread[idle]):
        own = ran[calls.thread[ran] == thread]
        keep[at] = ~covers(
            calls.start[own], np.maximum(calls.end[own] - 1, calls.start[own]), calls.start[idle[at]]
        )
    return idle[keep]


class _Captured:
    """A launch into a capturing stream becomes a node, and runs nothing."""

    def __init__(self, found: Attribution, captures: list[Capture]) -> None:
        timeline = found.timeline
        self._found = found
        self._captures = captures
        self._process = timeline.processes()
        self._types = {
            row: node_type
            for node_type, kinds in (_NODE_CALLS if captures else {}).items()
            for row in _without_work(timeline, np.flatnonzero(timeline.calls.are(*kinds))).tolist()
        }
        waits = np.flatnonzero(timeline.calls.are(CallKind.WAIT_FOR_EVENT))
        rows = np.append(np.array(list(self._types), dtype=np.int64), waits)
        self._rows = rows[np.argsort(timeline.calls.start[rows], kind="stable")]
        self._starts = timeline.calls.start[self._rows]

    def graph(self, capture: Capture) -> Graph:
        found, timeline = self._found, self._found.timeline
        split = cache(
            lambda context: split_context(
                timeline, found.contexts.slices(context), capture.start, capture.end
            )
        )
        graph = Graph(id="", nodes=[])
        # Another stream joins a capture only by waiting for an event. After that, a launch may be on either.
        may_fork = False
        for row in self._calls_in(capture).tolist():
            if row not in self._types:
                may_fork = True
                continue
            outer, label = split(found.call_context.item(row))
            graph.captured_in = max(graph.captured_in, outer, key=len)
            kernel = timeline.calls.kernel.item(row)
            name = timeline.names[kernel] if self._types[row] == "kernel" and kernel != NONE else None
            deps = [] if may_fork or not graph.nodes else [len(graph.nodes) - 1]
            graph.nodes.append(
                Node(type=self._types[row], name=name or None, deps=deps, path=label.path, args=label.args)
            )
        return graph

    def _calls_in(self, capture: Capture) -> Column:
        """From any thread of the process, such as autograd's, that has no capture of its own at the time."""
        low, high = np.searchsorted(self._starts, (capture.start, capture.end))
        rows = self._rows[low:high]
        thread = self._found.timeline.calls.thread[rows]
        keep = self._process[thread] == self._process[capture.thread]
        for other in self._captures:
            if other.thread != capture.thread and other.start < capture.end and capture.start < other.end:
                during = (other.start <= self._starts[low:high]) & (self._starts[low:high] < other.end)
                keep &= ~(during & (thread == other.thread))
        chosen: Column = rows[keep]
        return chosen


class _Eager:
    """Each piece of work that a step launched is a node. So is a kernel launch whose event was lost."""

    def __init__(self, found: Attribution) -> None:
        timeline = found.timeline
        calls, work = timeline.calls, timeline.work
        self._found = found
        replays = np.flatnonzero(calls.are(CallKind.LAUNCH_GRAPH))
        ran = np.flatnonzero(
            (work.launch != NONE) & ~np.isin(work.launch, replays) & (work.kind != WorkKind.GRAPH)
        )
        lost = _without_work(timeline, np.flatnonzero(calls.are(CallKind.LAUNCH_KERNEL)))
        call, row = np.append(work.launch[ran], lost), np.append(ran, np.full(len(lost), NONE))
        order = np.lexsort((np.append(work.start[ran], calls.start[lost]), calls.start[call]))
        self._call, self._work = call[order], row[order]

    def steps(self) -> Iterator[Graph]:
        groups = self._groups(self._found.call_step[self._call])
        groups.pop(NONE, None)
        whole = {step: at for step, at in groups.items() if (self._work[at] != NONE).all()}
        return (self._graph(at, step) for step, at in (whole or groups).items())

    def whole(self) -> Iterator[Graph]:
        timeline = self._found.timeline
        groups = self._groups(timeline.processes()[timeline.calls.thread[self._call]])
        return (self._graph(at, NONE) for at in groups.values())

    def _groups(self, keys: Column) -> dict[int, Column]:
        return {key: at for key, at in rows_by_value(keys) if (self._work[at] != NONE).any()}

    def _graph(self, at: Column, step: int) -> Graph:
        work, rows = self._found.timeline.work, self._work[at]
        labels = self._labels(self._found.call_context[self._call[at]].tolist(), step)
        streams = np.unique(work.stream[rows[rows != NONE]]).tolist()
        lost_stream = streams[0] if len(streams) == 1 else NONE
        nodes: list[Node] = []
        last: dict[int, list[int]] = {}
        for row, label in zip(rows.tolist(), labels, strict=True):
            stream = lost_stream if row == NONE else work.stream.item(row)
            nodes.append(self._node(row, label, last.get(stream, [])))
            if stream != NONE:
                last[stream] = [len(nodes) - 1]
        return Graph(id="", nodes=nodes)

    def _labels(self, contexts: list[int], step: int) -> list[Label]:
        timeline = self._found.timeline
        below = {context: self._found.contexts.slices(context) for context in set(contexts)}
        if step != NONE:
            below = {context: self._inside(rows, step) for context, rows in below.items()}
            # A loop can be marked twice: by the profiler, and just inside that by `rangesvc.steps`.
            heads = {rows[0] if rows else NONE for rows in below.values()}
            if (
                len(heads) == 1
                and NONE not in heads
                and timeline.names[timeline.slices.name[min(heads)]] == "step"
            ):
                below = {context: rows[1:] for context, rows in below.items()}
        labels = {context: label_of(timeline, rows) for context, rows in below.items()}
        return [labels[context] for context in contexts]

    def _inside(self, rows: list[int], step: int) -> list[int]:
        if step in rows:
            return rows[rows.index(step) + 1 :]
        start, end = self._found.timeline.slices.start, self._found.timeline.slices.end
        return [row for row in rows if start[row] > start[step] or end[row] < end[step]]

    def _node(self, row: int, label: Label, deps: list[int]) -> Node:
        timeline, work = self._found.timeline, self._found.timeline.work
        node = Node(type="kernel", deps=deps, path=label.path, args=label.args)
        if row != NONE:
            node.type = _NODE_TYPES[WorkKind(work.kind.item(row))]
        if row != NONE and node.type == "kernel":
            node.name = timeline.names[work.name[row]]
            if work.shape[row] != NONE:
                node.grid, node.block = timeline.shapes[work.shape[row]]
        return node
