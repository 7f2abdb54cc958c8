"""Finds the replays of which the profiler dropped some kernels, and the time that those may have taken."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rangesvc.trace.attribution.replays._all_replays import Matching, marker_of_calls
from rangesvc.trace.attribution.replays._outcomes import Unmatched
from rangesvc.trace.model import (
    NONE,
    ROOT,
    CallKind,
    Column,
    Table,
    Timeline,
    WorkKind,
    launches_without_work,
    rows_by_value,
    sum_by_group,
    union_by_group,
)

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
#: How a replay's graph is known.
_BY_MARKER, _BY_ID, _BY_PLACE = range(3)


class LossyReplays(Table):
    """From `start` to `end`, a GPU that shows nothing may have been running the kernels that are missing."""

    launch: Column  # into Timeline.calls
    missing: Column
    start: Column
    end: Column


def find_lossy_replays(
    timeline: Timeline, matching: Matching, call_context: Column, call_path: Column
) -> LossyReplays:
    """A replay is held against its graph's nodes or, if those are unknown, the graph's fullest replay."""
    rows = np.flatnonzero(matching.is_replayed & (timeline.work.kind != WorkKind.GRAPH))
    if not len(rows):
        return LossyReplays()
    replays = _Replays(timeline, matching, rows)
    known_by, fullest = replays.fullest(call_path, replays.nth_in_range(call_context))
    # A range that ran once may still replay graphs that are alike, such as one for each layer.
    _, fullest_in_range = replays.fullest(call_path, np.zeros_like(fullest))
    is_alone = (np.bincount(fullest)[fullest] == 1) & (replays.kernels > 0)
    fullest = np.where(is_alone, fullest_in_range, fullest)
    is_listed = replays.kernel_nodes != NONE
    missing = np.where(is_listed, replays.kernel_nodes, replays.kernels[fullest]) - replays.kernels
    missing[replays.has_bodies | replays.has_bodies[fullest]] = 0  # a conditional graph's replays do differ
    guessed = np.flatnonzero((missing > 0) & ~is_listed & (known_by == _BY_PLACE) & (replays.kernels > 0))
    missing[guessed[~replays.has_holes(guessed, fullest[guessed])]] = 0
    lossy = np.flatnonzero(missing > 0)
    if not len(lossy):
        return LossyReplays()
    has_whole_peer = (missing[fullest[lossy]] <= 0) & replays.is_timed[fullest[lossy]]
    start, end = replays.doubtful_time(lossy, np.where(has_whole_peer, replays.ns[fullest[lossy]], NONE))
    return LossyReplays(launch=replays.launch[lossy], missing=missing[lossy], start=start, end=end).take(
        start < end
    )


class _Replays:
    """Columns with an entry for each replay, even one that has no events left."""

    def __init__(self, timeline: Timeline, matching: Matching, rows: Column) -> None:
        self._timeline, self._rows = timeline, rows
        work, calls = timeline.work, timeline.calls
        bare = launches_without_work(timeline)
        self.launch = np.union1d(work.launch[rows], bare[calls.kind[bare] == CallKind.LAUNCH_GRAPH])
        self._replay = np.searchsorted(self.launch, work.launch[rows])
        self.kernels = sum_by_group(self._replay, work.kind[rows] == WorkKind.KERNEL, len(self.launch))
        self.kernel_nodes = self._largest(matching.kernel_nodes[rows], NONE)
        graph_id = work.graph_id[rows]
        self._graph_id = self._largest(graph_id, NONE)
        in_body = (graph_id != NONE) & (graph_id != self._graph_id[self._replay])
        self.has_bodies = self._largest(in_body | (matching.unmatched[rows] == Unmatched.CHILD_GRAPHS), 0) > 0
        timed = work.start[rows] != 0
        self.is_timed = self._largest(timed, 0) > 0
        self._start = -self._largest(np.where(timed, -work.start[rows], -_LATEST), -_LATEST)
        self._end = self._largest(np.where(timed, work.end[rows], _EARLIEST), _EARLIEST)
        self.ns = np.where(self.is_timed, self._end - self._start, 0)

    def _largest(self, values: Column | NDArray[np.bool_], least: int) -> Column:
        found = np.full(len(self.launch), least, dtype=np.int64)
        np.maximum.at(found, self._replay, values.astype(np.int64))
        return found

    def nth_in_range(self, call_context: Column) -> Column:
        """How many replays came before each, in that run of the range round it."""
        context = call_context[self.launch]
        order = np.lexsort((self._timeline.calls.start[self.launch], context))
        nth = np.zeros_like(order)
        nth[order] = np.arange(len(order)) - np.searchsorted(context[order], context[order])
        return nth

    def fullest(self, call_path: Column, nth: Column) -> tuple[Column, Column]:
        """How each replay's graph is known, and the replay of that graph with most kernels.

        With no marker and no id, replays that share their path and `nth` are taken to be of one graph.
        """
        timeline, launch = self._timeline, self.launch
        marker, path = marker_of_calls(timeline)[launch], call_path[launch]
        cases = [marker != NONE, self._graph_id != NONE]
        known_by = np.select(cases, [_BY_MARKER, _BY_ID], _BY_PLACE)
        keys = (
            timeline.processes()[timeline.calls.thread[launch]],
            known_by,
            np.select(cases, [marker, self._graph_id], nth),
            np.where(known_by == _BY_PLACE, path, ROOT),
        )
        order = np.lexsort((-self.ns, -self.kernels, *keys))
        is_first = np.append(True, np.diff(np.stack(keys)[:, order]).any(axis=0))
        fullest = np.zeros_like(order)
        fullest[order] = order[is_first][is_first.cumsum() - 1]
        return known_by, fullest

    def has_holes(self, replays: Column, fuller: Column) -> NDArray[np.bool_]:
        """Whether each looks like the fuller one with gaps where kernels were, not like a smaller graph."""
        if not len(replays):
            return np.zeros(0, dtype=bool)
        work = self._timeline.work.take(self._rows)
        busy = union_by_group(self._replay, work.start, work.end, len(self.launch))
        gaps = self.ns - busy
        holes_ns, missing_ns = gaps[replays] - gaps[fuller], busy[fuller] - busy[replays]
        fits: NDArray[np.bool_] = (missing_ns < 4 * holes_ns) & (holes_ns < 4 * missing_ns)
        names = {replay: work.name[own] for replay, own in rows_by_value(self._replay)}
        for at in np.flatnonzero(fits).tolist():
            fits[at] = np.isin(names[replays[at]], names[fuller[at]]).all()
        return fits

    def doubtful_time(self, replays: Column, whole_ns: Column) -> tuple[Column, Column]:
        """Between the work launched before each replay and that launched after it.

        It lasts no longer than a whole replay, where `whole_ns` is known, so a stall after it still shows.
        """
        calls, work = self._timeline.calls, self._timeline.work
        rows = np.flatnonzero((work.launch != NONE) & (work.start != 0))
        rows = rows[np.argsort(calls.start[work.launch[rows]], kind="stable")]
        launches, launched = calls.start[work.launch[rows]], calls.start[self.launch[replays]]
        ends_so_far = np.append(_EARLIEST, np.maximum.accumulate(work.end[rows]))
        starts_to_come = np.append(np.minimum.accumulate(work.start[rows][::-1])[::-1], _LATEST)
        start = np.maximum(launched, ends_so_far[np.searchsorted(launches, launched, side="left")])
        end = starts_to_come[np.searchsorted(launches, launched, side="right")]
        is_timed = self.is_timed[replays]
        # What was launched last may not have run before the profiler stopped.
        end = np.where(~is_timed & (end == _LATEST), start, end)
        end = np.minimum(end, max(work.end.max(), calls.end.max(), self._timeline.slices.end.max(initial=0)))
        began_by = np.where(is_timed, self._start[replays], start)
        end = np.where(whole_ns == NONE, end, np.minimum(end, began_by + whole_ns))
        return np.minimum(start, self._start[replays]), np.maximum(end, self._end[replays])
