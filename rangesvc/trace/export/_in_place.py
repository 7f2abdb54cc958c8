"""Annotates a trace that is already loaded."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from rangesvc.trace.attribution import attribute
from rangesvc.trace.attribution.sources import LabelSource, load_labels
from rangesvc.trace.export._event_labels import EventLabels, earlier_keys
from rangesvc.trace.model import NONE, CallKind, Calls, Thread, Timeline
from rangesvc.trace.readers import read_loaded


def annotate_trace(
    trace: dict[str, Any] | list[Any],
    annotations: LabelSource | None = None,
    *,
    modules: bool = False,
    ops: bool = False,
) -> int:
    """Give the GPU events of a loaded Chrome trace the args that `rangesvc annotate` would, and count them.

    `annotations` labels the nodes of graphs: `rangesvc.graphs.annotations()`, PyTorch's dict of tools ids,
    a loaded trace of the capture or of an eager step, or the path of a file with any of these.
    Raises `rangesvc.trace.TraceError`, before anything is changed.
    """
    graphs = None if annotations is None else load_labels(annotations, modules=modules, ops=ops)
    timeline = read_loaded(trace, "trace")
    if not len(timeline.calls):
        _assume_launches(timeline)
    labels = EventLabels(attribute(timeline, modules=modules, ops=ops, graphs=graphs))
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    labelled = 0
    keys = labels.keys(np.arange(len(timeline.work)))
    for position, key in zip(timeline.work.event.tolist(), keys, strict=True):
        event = events[position]
        old = {} if event.get("args") is None else event["args"]
        if not isinstance(old, dict):
            continue
        earlier = earlier_keys(old)
        own = {name: value for name, value in old.items() if name not in earlier}
        added = labels.additions(key, own)
        if added or earlier:
            # A new dict with its own values, since events built in Python may share theirs.
            event["args"] = own | {name: _unshared(value) for name, value in added.items()}
        labelled += bool(added)
    return labelled


def _assume_launches(timeline: Timeline) -> None:
    """In a trace of the GPU alone, give each replay that has node ids a launch outside every range."""
    work = timeline.work
    rows = np.flatnonzero(work.node_id != NONE)
    replays = np.column_stack([work.correlation[rows], work.graph_id[rows]])
    _, first, inverse = np.unique(replays, axis=0, return_index=True, return_inverse=True)
    start = work.start[rows[first]]
    name, thread = (np.full_like(start, len(known)) for known in (timeline.names, timeline.threads))
    timeline.names.append("assumed graph launch")
    timeline.threads.append(Thread("", ""))
    timeline.calls = Calls(
        kind=np.full_like(start, CallKind.LAUNCH_GRAPH), name=name, thread=thread, start=start, end=start
    )
    work.launch = np.full(len(work), NONE)
    work.launch[rows] = inverse.ravel()


def _unshared(value: Any) -> Any:
    return deepcopy(value) if isinstance(value, list | dict) else value
