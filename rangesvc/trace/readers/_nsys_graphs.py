"""The labels in an export made with `--cuda-graph-trace=node`: the ranges open when each node was created."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.attribution import attribute
from rangesvc.trace.attribution.sources import calls_named, find_captures, processes, split_context
from rangesvc.trace.model import NONE, Calls, Column, Label, Timeline, Work, covers, rows_by_value

#: A process, and the id of a node in it.
NodeKey = tuple[int, int]


class Creations(NamedTuple):
    """The rows of the table of node events."""

    time: Column
    thread: Column
    node: Column
    #: The row at the root of each node's chain of clones.
    root: dict[NodeKey, int]
    #: The process of each of the timeline's streams.
    stream_owners: dict[int, int]


def find_creations(time: Column, process: Column, node: Column, original: Column) -> dict[NodeKey, int]:
    """A node whose chain is broken is left out. A clone can have a creation row too, which says nothing."""
    created: dict[NodeKey, int] = {}
    cloned_from: dict[NodeKey, NodeKey] = {}
    order = np.argsort(time, kind="stable")
    columns = (column.tolist() for column in (order, process[order], node[order], original[order]))
    for row, owner, own, source in zip(*columns, strict=True):
        if source > 0 and source != own:
            cloned_from[owner, own] = (owner, source)
        else:
            created.setdefault((owner, own), row)
    root = {key: row for key, row in created.items() if key not in cloned_from}
    while cloned_from:
        key, source = cloned_from.popitem()
        chain = [key]
        while source in cloned_from:
            chain.append(source)
            source = cloned_from.pop(source)
        if source in root:
            root.update(dict.fromkeys(chain, root[source]))
    return root


def label_nodes(timeline: Timeline, creations: Creations) -> None:
    work = timeline.work
    rows = np.flatnonzero(work.node_id != NONE)
    if not (len(rows) and creations.root):
        return
    label_at = _labels_of_rows(timeline, creations)
    ids = work.graph_id[rows] << 32 | work.node_id[rows]
    work.label = np.full(len(work), NONE)
    for stream, at in rows_by_value(work.stream[rows]):
        owner = creations.stream_owners[stream]
        distinct, inverse = np.unique(ids[at], return_inverse=True)
        labels = [label_at.get(creations.root.get((owner, node), NONE), NONE) for node in distinct.tolist()]
        work.label[rows[at]] = np.array(labels)[inverse]


def _labels_of_rows(timeline: Timeline, creations: Creations) -> dict[int, int]:
    """Each creation is attributed as a call would be, so that backward gets its caller's ranges."""
    rows = np.unique(list(creations.root.values()))
    rows = rows[~_made_by_copying(timeline, creations.thread[rows], creations.time[rows])]
    time, thread = creations.time[rows], creations.thread[rows]
    calls = Calls(name=np.zeros_like(time), thread=thread, start=time, end=time)
    found = attribute(replace(timeline, calls=calls, work=Work(start=[])))

    @cache
    def number(context: int, start: int, end: int) -> int:
        outer, label = split_context(found, context, start, end)
        timeline.labels.append(Label(label.path, {"captured_in": list(outer)} if outer else {}))
        return len(timeline.labels) - 1

    start, end = _capture_times(timeline, thread, time, creations.node[rows] >> 32)
    numbers = map(number, found.call_context.tolist(), start.tolist(), end.tolist())
    return dict(zip(rows.tolist(), numbers, strict=True))


def _made_by_copying(timeline: Timeline, thread: Column, time: Column) -> NDArray[np.bool_]:
    """A node that first appears as its graph is instantiated was captured under other ranges."""
    calls = timeline.calls
    copies = calls_named(timeline, "GraphInstantiate|GraphClone")
    inside = np.zeros(len(time), dtype=bool)
    for each, at in rows_by_value(thread):
        own = copies & (calls.thread == each)
        inside[at] = covers(calls.start[own], calls.end[own], time[at])
    return inside


def _capture_times(timeline: Timeline, thread: Column, time: Column, graph: Column) -> tuple[Column, Column]:
    """When each node's capture began and ended: by its calls, or else by its first and last nodes."""
    process = processes(timeline)
    captures = defaultdict(list)
    for capture in find_captures(timeline):
        captures[process[capture.thread]].append(capture)
    start, end = time.copy(), time.copy()
    for _, at in rows_by_value(process[thread] << 32 | graph):
        first, last, threads = time[at].min(), time[at].max(), set(thread[at].tolist())
        around = [
            each for each in captures[process[thread[at[0]]]] if each.start <= first and last <= each.end
        ]
        around = [each for each in around if each.thread in threads] or around
        start[at], end[at] = (around[-1].start, around[-1].end) if around else (first, last)
    return start, end
