"""Where each node was captured, in an export made with `--cuda-graph-trace=node`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model import (
    NONE,
    CallKind,
    Column,
    NodeOrigins,
    Timeline,
    covers,
    rows_by_value,
)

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


def add_origins(timeline: Timeline, creations: Creations) -> None:
    work = timeline.work
    rows = np.flatnonzero(work.node_id != NONE)
    if not (len(rows) and creations.root):
        return
    roots = np.unique(list(creations.root.values()))
    roots = roots[~_made_by_copying(timeline, creations.thread[roots], creations.time[roots])]
    timeline.node_origins = NodeOrigins(
        thread=creations.thread[roots], time=creations.time[roots], graph_id=creations.node[roots] >> 32
    )
    origin_at = {row: origin for origin, row in enumerate(roots.tolist())}
    ids = work.graph_id[rows] << 32 | work.node_id[rows]
    work.origin = np.full(len(work), NONE)
    for stream, at in rows_by_value(work.stream[rows]):
        owner = creations.stream_owners[stream]
        distinct, inverse = np.unique(ids[at], return_inverse=True)
        origins = [origin_at.get(creations.root.get((owner, node), NONE), NONE) for node in distinct.tolist()]
        work.origin[rows[at]] = np.array(origins)[inverse]


def _made_by_copying(timeline: Timeline, thread: Column, time: Column) -> NDArray[np.bool_]:
    """A node that first appears as its graph is instantiated was captured under other ranges."""
    calls = timeline.calls
    copies = calls.are(CallKind.COPY_GRAPH)
    inside = np.zeros(len(time), dtype=bool)
    for each, at in rows_by_value(thread):
        own = copies & (calls.thread == each)
        inside[at] = covers(calls.start[own], calls.end[own], time[at])
    return inside
