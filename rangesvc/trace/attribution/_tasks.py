"""Where a thread's tasks are, as far as they are all in one place."""

from __future__ import annotations

import numpy as np

from rangesvc.trace.model import NONE, ROOT, Column, PathTree, Slices, value_at


def into_tasks(
    times: Column,
    path: Column,
    tasks: Slices,
    task_path: Column,
    steps: Slices,
    step_path: Column,
    tree: PathTree,
) -> tuple[Column, Column]:
    """Go on from a thread's own `path` at each of the `times`, into the ranges of its tasks.

    It goes towards a step, or else into the one child that all the tasks are in. It stops where they differ.
    """
    parent = np.array(tree.parent, dtype=np.int64)
    towards_step = np.full(len(tree), NONE)
    for each in np.unique(step_path[step_path != NONE]).tolist():
        while each != ROOT:
            towards_step[parent[each]], each = each, parent[each]
    # One that stays open from step to step runs in the background, unless it is round the loop.
    outlasts = np.searchsorted(steps.start, tasks.end) > np.searchsorted(
        steps.start, tasks.start, side="right"
    )
    kept = ~outlasts | (towards_step[parent[task_path]] == task_path)
    tasks, task_path = tasks.take(kept), task_path[kept]

    changes = np.unique(np.concatenate([times, tasks.start, tasks.end]))
    first, last = np.searchsorted(changes, tasks.start), np.searchsorted(changes, tasks.end)
    instances = _OpenTotals(task_path, np.ones_like(task_path), first, last, len(changes))
    children = _OpenTotals(parent[task_path], np.ones_like(task_path), first, last, len(changes))
    children_paths = _OpenTotals(parent[task_path], task_path, first, last, len(changes))

    path, at = value_at(times, path, changes), np.arange(len(changes))
    while len(at):
        here, count = path[at], children.at(path[at], at)
        # If the open children share a path, it is the mean of theirs.
        child = children_paths.at(here, at) // np.maximum(count, 1)
        holds_all = (parent[child] == here) & (instances.at(child, at) == count)
        holds_all &= count >= np.maximum(instances.at(here, at), 1)
        to_step = (towards_step[here] != NONE) & (instances.at(towards_step[here], at) > 0)
        goes_on = to_step | holds_all
        path[at[goes_on]] = np.where(to_step, towards_step[here], child)[goes_on]
        at = at[goes_on]
    return changes, path


class _OpenTotals:
    """For any group and moment, the sum of the values of its open ranges. Moments are numbered from 0."""

    def __init__(self, group: Column, value: Column, first: Column, last: Column, moments: int) -> None:
        self._moments = moments
        # Packed into one key. Each group's values cancel, so one running total serves them all.
        keys = np.concatenate([group * moments + first, group * moments + last])
        order = np.argsort(keys)
        self._keys = keys[order]
        self._totals = np.append(0, np.concatenate([value, -value])[order].cumsum())

    def at(self, group: Column, moment: Column) -> Column:
        totals: Column = self._totals[
            np.searchsorted(self._keys, group * self._moments + moment, side="right")
        ]
        return totals
