"""Adds the summaries of several traces into one, and orders and prunes its tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from rangesvc.trace._attribution import Attribution
from rangesvc.trace._summarise import set_percentiles, summarise, whole_durations
from rangesvc.trace._summary import Amount, Gpu, Kernel, Range, Summary
from rangesvc.trace._timeline import Column

_ADDED = (
    *("count", "unfinished", "cpu_ns", "cpu_self_ns"),
    *("gpu_events", "gpu_ns", "gpu_self_ns", "gpu_busy_ns", "gpu_busy_in_steps_ns"),
    *("backward_cpu_ns", "backward_gpu_ns"),
)


def summarise_files(paths: Sequence[str], load: Callable[[str], Attribution | None], kernels: int) -> Summary:
    """One summary for all, with percentiles over all. Only one trace is in memory at a time.

    A file for which `load` gives None is left out.
    """
    durations: defaultdict[tuple[str, ...], list[Column | None]] = defaultdict(list)

    def summarise_file(path: str) -> Summary:
        attribution = load(path)
        if attribution is None:
            return Summary(ranges=[], gpu=Gpu())
        if len(paths) == 1:
            return summarise(attribution, kernels)
        for at, ns in whole_durations(attribution).items():
            durations[attribution.paths.names(at)].append(ns)
        return summarise(attribution, None if kernels else 0)

    if len(paths) == 1:
        return summarise_file(paths[0])
    summary = merge(map(summarise_file, paths), kernels)
    for row in summary.ranges:
        whole = [ns for ns in durations[row.path] if ns is not None]
        if whole and len(whole) == len(durations[row.path]):
            set_percentiles(row, np.sort(np.concatenate(whole)))
    return summary


def merge(summaries: Iterable[Summary], kernels: int | None = None) -> Summary:
    """Add up summaries, and keep each range's top `kernels`.

    The kernels' figures are exact if the summaries list all their kernels. A range that ran in several
    loses its percentiles, which do not add up.
    """
    total = Summary(ranges=[], gpu=Gpu())
    rows: dict[tuple[str, ...], Range] = {}
    skipped: Counter[str] = Counter()
    for summary in summaries:
        for row in summary.ranges:
            _add_range(rows.setdefault(row.path, Range(row.path)), row, len(total.steps))
        _add_gpu(total.gpu, summary.gpu)
        sources = len(total.sources)
        total.steps += [replace(step, source=step.source + sources) for step in summary.steps]
        total.warnings += [replace(flag, source=flag.source + sources) for flag in summary.warnings]
        total.sources += summary.sources
        skipped.update(summary.skipped)
    total.ranges, total.skipped = arrange(rows.values()), dict(skipped)
    total.gpu.kernels = total.gpu.kernels[:kernels]
    for row in total.ranges:
        row.kernels = row.kernels[:kernels]
    return total


def _add_range(total: Range, row: Range, earlier_steps: int) -> None:
    if not total.count:
        total.cpu_p50_ns, total.cpu_p99_ns = row.cpu_p50_ns, row.cpu_p99_ns
    elif row.count:
        set_percentiles(total, None)
    for key in _ADDED:
        setattr(total, key, getattr(total, key) + getattr(row, key))
    total.kernels = _add_kernels(total.kernels, row.kernels)
    total.by_step.index += [index + earlier_steps for index in row.by_step.index]
    total.by_step.count += row.by_step.count
    total.by_step.cpu_ns += row.by_step.cpu_ns
    total.by_step.gpu_ns += row.by_step.gpu_ns


def _add_gpu(total: Gpu, gpu: Gpu) -> None:
    total.events += gpu.events
    total.ns += gpu.ns
    total.busy_ns += gpu.busy_ns
    total.kernels = _add_kernels(total.kernels, gpu.kernels)
    _add_amounts(total.unattributed, gpu.unattributed)
    _add_amounts(total.graph_matched, gpu.graph_matched)
    _add_amounts(total.graph_unmatched, gpu.graph_unmatched)


def _add_amounts(total: dict[str, Amount], amounts: dict[str, Amount]) -> None:
    for key, amount in amounts.items():
        known = total.get(key, Amount())
        total[key] = Amount(known.events + amount.events, known.ns + amount.ns)


def _add_kernels(first: list[Kernel], second: list[Kernel]) -> list[Kernel]:
    by_name = {kernel.name: kernel for kernel in first}
    for kernel in second:
        known = by_name.get(kernel.name, Kernel(kernel.name, 0, 0))
        by_name[kernel.name] = Kernel(kernel.name, known.events + kernel.events, known.ns + kernel.ns)
    return sorted(by_name.values(), key=lambda kernel: (-kernel.ns, kernel.name))


def arrange(
    ranges: Iterable[Range], key: Callable[[Range], int | str] | None = None, depth: int | None = None
) -> list[Range]:
    """Order rows depth first, and siblings by `key`. Rows below `depth` count as part of their ancestor."""
    children = defaultdict(list)
    for row in ranges if key is None else sorted(ranges, key=key):
        children[row.path[:-1]].append(row)
    ordered, pending = [], children[()][::-1]
    while pending:
        row = pending.pop()
        if len(row.path) == depth:
            row = replace(row, cpu_self_ns=row.cpu_ns, gpu_self_ns=row.gpu_ns)
        else:
            pending += reversed(children[row.path])
        ordered.append(row)
    return ordered
