"""Joins GPU work to the call that launched it.

A correlation id is unique only within a process, and GPU events name their device, not their process.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.model import NONE, Column, Timeline, WorkKind
from rangesvc.trace.readers._builder import track_of
from rangesvc.trace.readers._call_kinds import may_queue_work
from rangesvc.trace.readers._columns import Columns, Numbering
from rangesvc.trace.readers.json import Event, JsonStream, nanoseconds

_AMBIGUOUS = -2
_LAUNCH_FLOWS = ("ac2g", "async", "async_gpu", "async_cpu_to_gpu")
#: How lopsided the evidence must be for a device to count as one process's.
_OWNER_SHARE = 0.9


@dataclass
class Evidence:
    """What the file says beyond the timeline: `correlation`, `external_id` and `event` for each row."""

    calls: Columns
    work: Columns
    stream: JsonStream


def find_launches(timeline: Timeline, evidence: Evidence) -> Column:
    work, calls = timeline.work, timeline.calls
    if not len(work) or not len(calls):
        return np.full(len(work), NONE)
    process = timeline.processes()[calls.thread]
    groups = [np.flatnonzero(process == each) for each in np.unique(process)]
    if len(groups) == 1:
        launch = _by_correlation(timeline, evidence, groups[0])
    else:
        launch = _among_processes(timeline, evidence, groups)
    unsettled = (launch == _AMBIGUOUS) | (work.correlation == NONE)
    if unsettled.any():
        by_flow = _by_flow(timeline, evidence.stream)
        launch = np.where(unsettled & (by_flow >= 0), by_flow, launch)
    if ambiguous := np.count_nonzero(launch == _AMBIGUOUS):
        timeline.skipped["GPU events that fit several launches, joined to none"] += int(ambiguous)
    return np.maximum(launch, NONE)


def _look_up(wanted: Column, keys: Column, values: Column) -> Column:
    """The value of each wanted key. `keys` are sorted; one that repeats is ambiguous."""
    first, after = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, side="right")
    found = np.append(values, NONE)[first]
    return np.select([(after == first) | (wanted == NONE), after == first + 1], [NONE, found], _AMBIGUOUS)


def _by_correlation(timeline: Timeline, evidence: Evidence, rows: Column) -> Column:
    calls, ids = timeline.calls, evidence.calls["correlation"]
    rows = rows[np.lexsort((-calls.end[rows], calls.start[rows], ids[rows]))]
    outer, inner = rows[:-1], rows[1:]
    # A runtime call can share its id with the driver call inside it.
    nested = (ids[outer] == ids[inner]) & (calls.thread[outer] == calls.thread[inner])
    nested &= calls.start[inner] <= calls.end[outer]
    rows = rows[np.append(True, ~nested)]
    return _look_up(timeline.work.correlation, ids[rows], rows)


def _among_processes(timeline: Timeline, evidence: Evidence, groups: list[Column]) -> Column:
    """Finds each GPU event's process, and then its call there."""
    work = timeline.work
    fits = np.zeros(len(work), np.int64)
    owner = np.full(len(work), NONE)
    for process, rows in enumerate(groups):
        fitting = _fitting(timeline, evidence, _by_correlation(timeline, evidence, rows))
        fits += fitting
        owner[fitting] = process
    certain = np.where(fits == 1, owner, NONE)
    # Work queued before its own rank's trace began can fit another rank's call, and that one alone.
    certain[_on_several_devices(timeline, certain)] = NONE
    owner = _by_position(evidence, groups, certain)
    if _on_several_devices(timeline, owner).any():
        owner[:] = NONE
    if (owner == NONE).all():
        owner = _by_device(timeline, evidence, certain, fits > 1)
    elif (owner == NONE).any():
        owner = np.where(owner == NONE, _by_device(timeline, evidence, owner, fits > 1), owner)
    launch = np.where(fits > 1, _AMBIGUOUS, NONE)
    for process, rows in enumerate(groups):
        launch = np.where(owner == process, _by_correlation(timeline, evidence, rows), launch)
    return launch


def _devices(timeline: Timeline) -> Column:
    return Numbering().column(stream.pid for stream in timeline.streams)[timeline.work.stream]


def _on_several_devices(timeline: Timeline, process: Column) -> NDArray[np.bool_]:
    """Whether each event's id would launch kernels on two devices, if the events were `process`'s."""
    work = timeline.work
    rows = np.flatnonzero((work.kind == WorkKind.KERNEL) & (work.correlation != NONE) & (process != NONE))
    rows = rows[np.lexsort((work.correlation[rows], process[rows]))]
    ids, device = work.correlation[rows], _devices(timeline)[rows]
    clash = (np.diff(ids) == 0) & (np.diff(process[rows]) == 0) & (np.diff(device) != 0)
    return np.isin(work.correlation, ids[1:][clash])


def _fitting(timeline: Timeline, evidence: Evidence, launch: Column) -> NDArray[np.bool_]:
    """Whether each call could have launched its GPU event, going by its name and its operator's id."""
    launches = np.array([may_queue_work(name) for name in timeline.names])
    ours, theirs = evidence.work["external_id"], evidence.calls["external_id"][np.maximum(launch, 0)]
    agree = (ours == theirs) | (ours <= 0) | (theirs <= 0)
    fitting: NDArray[np.bool_] = (launch >= 0) & agree & launches[timeline.calls.name[np.maximum(launch, 0)]]
    fitting |= launch == _AMBIGUOUS
    return fitting


def _by_position(evidence: Evidence, groups: list[Column], certain: Column) -> Column:
    """In files put end to end, a GPU event is in its own process's part. NONE if the file is not so."""
    calls, work = evidence.calls["event"], evidence.work["event"]
    firsts, lasts = np.array([(calls[rows].min(), calls[rows].max()) for rows in groups]).T
    order = np.argsort(firsts)
    firsts, lasts = firsts[order], lasts[order]
    part = np.maximum(np.searchsorted(firsts, work) - 1, 0)
    owner: Column = order[part]
    if work.min() < firsts[0]:
        # A part can open with GPU events, so those between two parts could be either's.
        owner[(work > lasts[part]) & (part < len(groups) - 1)] = NONE
    apart = (lasts[:-1] < firsts[1:]).all() and len(np.unique(owner[owner != NONE])) == len(groups)
    if apart and ((certain == NONE) | (owner == NONE) | (certain == owner)).all():
        return np.where(owner == NONE, certain, owner)
    return np.full(len(work), NONE)


def _by_device(
    timeline: Timeline, evidence: Evidence, certain: Column, contested: NDArray[np.bool_]
) -> Column:
    """Gives a device's events to the process that its certain events are from, unless it is shared."""
    work, owner, device = timeline.work, certain.copy(), _devices(timeline)
    replays = np.array(["graph" in name.lower() for name in timeline.names])[timeline.calls.name]
    single = contested & ~np.isin(work.correlation, evidence.calls["correlation"][replays])
    for each in np.unique(device):
        here = device == each
        votes = np.bincount(certain[here & (certain != NONE)], minlength=1)
        ids = work.correlation[here & single]
        shared = len(np.unique(ids)) < len(ids)
        if not shared and votes.max() > _OWNER_SHARE * votes.sum():
            owner[here & (certain == NONE)] = votes.argmax()
            if contested[here].any():
                # Where ids collide, an event whose own launch is missing can fit another process's.
                owner[here & (owner != votes.argmax())] = NONE
    return owner


def _by_flow(timeline: Timeline, stream: JsonStream) -> Column:
    """Reads the file again for its arrows, which few files need."""
    ids, tracks = Numbering(str), Numbering(lambda track: track_of(*track))
    starts, ends = Columns(), Columns()
    for batch in stream.batches(Event):
        flows = [event for event in batch.events if event and event.cat in _LAUNCH_FLOWS]
        for table, phase in ((starts, "s"), (ends, "f")):
            events = [event for event in flows if event.ph == phase]
            table.add(
                id=ids.column([event.id for event in events]),
                track=tracks.column([(event.pid, event.tid) for event in events]),
                time=nanoseconds([event.ts for event in events]),
            )
    calls, work = timeline.calls, timeline.work
    call_track = tracks.column((each.pid, each.tid) for each in timeline.threads)[calls.thread]
    work_track = tracks.column((each.pid, each.tid) for each in timeline.streams)[work.stream]
    order = np.argsort(starts["id"])
    callers = _enclosing(starts, call_track, calls.start, calls.end)
    callers = _look_up(ends["id"], starts["id"][order], callers[order])
    targets = _enclosing(ends, work_track, work.start, work.end)
    # The same arrow can be written twice; different arrows to one event settle nothing.
    targets, callers = np.unique(np.stack([targets, callers]), axis=1)
    return _look_up(np.arange(len(work)), targets, callers)


def _enclosing(points: Columns, track: Column, start: Column, end: Column) -> Column:
    """The row that each point lies in: the last to start on its track, if no other starts with it."""
    found = np.full(len(points), NONE)
    for each in np.unique(track):
        rows = np.flatnonzero(track == each)
        rows = rows[np.argsort(start[rows])]
        here = points["track"] == each
        times = points["time"][here]
        latest = np.searchsorted(start[rows], times, side="right") - 1
        alone = np.append(True, np.diff(start[rows]) != 0)[latest]
        found[here] = np.where((latest >= 0) & alone & (times <= end[rows[latest]]), rows[latest], NONE)
    return found
