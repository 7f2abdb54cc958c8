"""Says who each process of one file is, from what the file and its name tell."""

from __future__ import annotations

import numpy as np

from rangesvc.trace.model import NONE, ProcessKey, Timeline, rank_in_name, worker_in_name
from rangesvc.trace.summary import RankSeries, Source, Summary, json_name


def identify(summary: Summary, key: ProcessKey, timeline: Timeline, *, is_alone: bool) -> Source:
    """Fill in the source of one process's summary. The rank is its own, and not yet the file's."""
    [source], identity, slices = summary.sources, timeline.identity_of(key), timeline.slices
    source.rank, source.host = identity.rank, identity.host or timeline.host
    source.pid, source.parent_pid, source.run = identity.pid, identity.parent_pid, identity.run
    source.is_cut, source.where = identity.complete_from_ns is not None, identity.where
    source.gpu_events = len(timeline.work)
    if key is None and not is_alone:  # work that could be any process's
        source.job_rank = None
        for row in summary.ranges:
            row.by_rank = RankSeries()
    worker = worker_in_name(timeline.path)
    # With another pid, the name is the user's own, like worker_0.
    if worker and is_alone and source.pid in (None, worker.pid):
        source.host, source.pid = source.host or worker.host, worker.pid
    source.host = source.host and json_name(source.host)
    # A GPU may still be at work when the next window opens, so its times are the last resort.
    on_host = [(table.start, table.end) for table in (slices, timeline.calls) if len(table)]
    times = on_host or [(timeline.work.start, timeline.work.end)]
    if on_host or len(timeline.work):
        offset = identity.epoch_offset_ns or timeline.epoch_offset_ns
        source.start_ns = min(int(start.min()) for start, _ in times) + offset
        source.end_ns = max(int(end.max()) for _, end in times) + offset
    if len(numbers := slices.step[slices.step != NONE]):
        source.first_step, source.last_step = int(np.min(numbers)), int(np.max(numbers))
    return source


def give_rank_of_file(timeline: Timeline, summaries: list[Summary]) -> None:
    """A file's rank goes to its main process. A merged trace has several, so its rank says nothing."""
    if len(summaries) == 1 and timeline.rank is not None:
        summaries[0].sources[0].rank = timeline.rank
    if any(summary.sources[0].rank is not None for summary in summaries):
        return
    processes = [summary for summary in summaries if summary.sources[0].job_rank is not None]
    main = [each for each in processes if each.steps] or [each for each in processes if each.gpu.events]
    if len(main) < 2:
        for summary in main or processes:
            summary.sources[0].rank = rank_in_name(timeline.path) if timeline.rank is None else timeline.rank
