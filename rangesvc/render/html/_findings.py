"""The few things that a reader should learn first, as sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

from rangesvc.render import format_duration, plural
from rangesvc.trace.summary import Amount, Range, Summary, counted_steps, job_ranks, typical_step

# Shares below which a finding would be noise.
_NOTABLE = 0.05
_NOTABLE_IDLE = 0.2
_OUTLIER_RATIO = 1.5
_LONGEST_PATH = 160
_HEAVIEST_RANGES = 3


class Finding(NamedTuple):
    lead: str
    detail: str
    alert: bool = False


def findings(summary: Summary) -> list[Finding]:
    return [finding for find in _FINDERS for finding in find(summary)]


def percent(part: int, whole: int) -> str:
    share = 100 * part / max(whole, 1)
    return "under 0.1%" if 0 < share < 0.1 else f"{share:.1f}%"


def total(*groups: dict[str, Amount]) -> Amount:
    amounts = [amount for group in groups for amount in group.values()]
    return Amount(sum(amount.events for amount in amounts), sum(amount.ns for amount in amounts))


def _quote(path: tuple[str, ...]) -> str:
    text, half = "/".join(path), _LONGEST_PATH // 2
    return f"“{text}”" if len(text) <= _LONGEST_PATH else f"“{text[:half]}…{text[-half:]}”"


def _failures(summary: Summary) -> Iterator[Finding]:
    if failed := len(summary.failed):
        read = len({source.path for source in summary.sources})
        yield Finding(
            f"{failed:,} of {failed + read:,} files could not be read.",
            "Every figure here leaves them out. They are listed under Coverage.",
            alert=True,
        )


def _straggler(summary: Summary) -> Iterator[Finding]:
    ranks = len(job_ranks(summary).numbers)
    if straggler := summary.straggler:
        when = " a step" if summary.steps else ""
        where = f", most of it in {_quote(straggler.path)}" if straggler.path else ""
        excess = format_duration(straggler.excess_ns)
        lead = f"Rank {straggler.rank} is the straggler, by {excess}{when}{where}."
        yield Finding(lead, straggler.evidence, alert=True)
    elif ranks > 1:
        yield Finding("No straggler was found", f"among the {ranks:,} ranks.")


def _steps(summary: Summary) -> Iterator[Finding]:
    if not (counted := counted_steps(summary)):
        return
    steps = [summary.steps[index] for index in counted]
    median = summary.steps[typical_step(summary.steps, counted)].ns
    slowest = max(steps, key=lambda step: step.ns)
    detail = f"That is the median of {plural(len(steps), 'step')}"
    files = len({source.path for source in summary.sources})
    detail += f" in {files:,} files." if files > 1 else "."
    if slowest.ns > _OUTLIER_RATIO * median:
        ranks = job_ranks(summary)
        where = f" on rank {ranks.of_source[slowest.source]}" if len(ranks.numbers) > 1 else ""
        detail += f" The slowest, step {slowest.number}{where}, takes {format_duration(slowest.ns)}."
    yield Finding(f"A step takes {format_duration(median)}.", detail)


def _heaviest(summary: Summary) -> Iterator[Finding]:
    if not summary.ranges:
        advice = 'Put `with rangesvc.annotate("name"):` round your code, or try --modules or --ops.'
        yield Finding("The trace has no ranges.", advice, alert=True)
        return
    on_gpu = any(row.gpu_ns for row in summary.ranges)
    own: Callable[[Range], int] = attrgetter("gpu_self_ns" if on_gpu else "cpu_self_ns")
    whole = summary.gpu.ns if on_gpu else sum(map(own, summary.ranges))
    first, *rest = sorted(summary.ranges, key=own, reverse=True)[:_HEAVIEST_RANGES]
    if not own(first):
        return
    detail = f"That is {format_duration(own(first))} over the job, outside its children."
    if others := [f"{_quote(row.path)} ({percent(own(row), whole)})" for row in rest if own(row)]:
        detail += f" Next: {' and '.join(others)}."
    measure = "GPU time" if on_gpu else "the CPU time in ranges"
    yield Finding(f"{_quote(first.path)} takes {percent(own(first), whole)} of {measure}.", detail)


def _gpu_waits(summary: Summary) -> Iterator[Finding]:
    gpu = summary.gpu
    span = gpu.busy_ns + gpu.idle_ns
    if gpu.exposed_communication_ns > _NOTABLE * span:
        yield Finding(
            f"Exposed communication fills {percent(gpu.exposed_communication_ns, span)} of the GPU timeline.",
            f"Collectives take {format_duration(gpu.communication_ns)}, waits for other ranks included, "
            f"and {format_duration(gpu.exposed_communication_ns)} of that overlaps no compute.",
        )
    if gpu.idle_ns > _NOTABLE_IDLE * span:
        yield Finding(
            f"The GPU is idle for {percent(gpu.idle_ns, span)} of its timeline.",
            f"Nothing runs for {format_duration(gpu.idle_ns)} of {format_duration(span)}.",
        )


def _gaps(summary: Summary) -> Iterator[Finding]:
    gpu = summary.gpu
    for amounts, fate in (
        (gpu.unattributed, "belongs to no range"),
        (gpu.graph_unmatched, "is in graph replays with no labels"),
    ):
        if (ns := total(amounts).ns) > _NOTABLE * gpu.ns:
            reason = max(amounts.items(), key=lambda item: item[1].ns)[0]
            detail = f"That is {format_duration(ns)}. The main cause: {reason}. Coverage has the remedy."
            yield Finding(f"{percent(ns, gpu.ns)} of GPU time {fate}.", detail, alert=True)


def _doubts(summary: Summary) -> Iterator[Finding]:
    if still_open := [row for row in summary.ranges if row.unfinished]:
        deepest = max(still_open, key=lambda row: len(row.path))
        yield Finding(
            f"{plural(sum(row.unfinished for row in still_open), 'range')} never ended.",
            f"The deepest is {_quote(deepest.path)}. Each counts up to the end of its trace.",
        )
    doubtful: Counter[str] = Counter()
    for flag in summary.warnings:
        doubtful[flag.message] += flag.ns
    for message, ns in doubtful.most_common(1):
        if ns > _NOTABLE * summary.gpu.ns:
            lead = f"{percent(ns, summary.gpu.ns)} of GPU time is in doubtful records:"
            yield Finding(lead, f"{message}.", alert=True)


_FINDERS = (_failures, _straggler, _steps, _heaviest, _gpu_waits, _gaps, _doubts)
