"""The one rule for which steps count, and which of them is typical."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence

from msgspec.structs import replace

from rangesvc.trace.summary._schema import Step, Summary


def counted_steps(summary: Summary, *, ignore_gpu: bool = False) -> list[int]:
    """The indices of the steps that count. `ignore_gpu` treats a summary as if it had no GPU work."""
    steps = _without_helpers(summary)
    if not ignore_gpu and (on_gpu := _finished_with_gpu_work(steps)):
        return on_gpu  # which spares a pass over every range
    ranges_in = Counter(
        index
        for row in summary.ranges
        for index, ns in zip(row.by_step.index, row.by_step.cpu_ns, strict=True)
        if ns
    )
    # The step's own range is one of them.
    return _finished_on_cpu(steps, {index for index, ranges in ranges_in.items() if ranges > 1})


def counted_among(steps: Sequence[Step], holding_ranges: Container[int]) -> list[int]:
    """As `counted_steps`, with no summary. `holding_ranges` has the indices of those with ranges inside."""
    return _finished_with_gpu_work(steps) or _finished_on_cpu(steps, holding_ranges)


def typical_step(steps: Sequence[Step], counted: Iterable[int]) -> int:
    """The index of the median step by time. Of two middles it is the shorter, so that it is a real step."""
    ordered = sorted(counted, key=lambda index: steps[index].ns)
    return ordered[(len(ordered) - 1) // 2]


def _without_helpers(summary: Summary) -> Sequence[Step]:
    """Where a rank has steps, a helper's count no more than unfinished ones do."""
    helpers = {index for index, source in enumerate(summary.sources) if source.job_rank is None}
    if not helpers or all(step.source in helpers for step in summary.steps):
        return summary.steps
    return [replace(step, unfinished=True) if step.source in helpers else step for step in summary.steps]


def _finished_with_gpu_work(steps: Sequence[Step]) -> list[int]:
    return [at for at, step in enumerate(steps) if not step.unfinished and step.gpu_period_ns is not None]


def _finished_on_cpu(steps: Sequence[Step], holding_ranges: Container[int]) -> list[int]:
    """A profiler that stops leaves a last step with nothing in it, which does not count."""
    by_file = defaultdict(list)
    for index, step in enumerate(steps):
        if not step.unfinished:
            by_file[step.source].append(index)
    for indices in by_file.values():
        if len(indices) > 1 and indices[-2] in holding_ranges and indices[-1] not in holding_ranges:
            indices.pop()
    return sorted(index for indices in by_file.values() for index in indices)
