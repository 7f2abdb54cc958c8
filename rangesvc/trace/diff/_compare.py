"""Compares two summaries. The JSON encoding of `Diff` is the format of `rangesvc diff --json`."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from math import isqrt
from typing import Literal, NamedTuple

from msgspec import UNSET, Struct, UnsetType, field

from rangesvc.trace.diff._costs import Cost, Measure, Run
from rangesvc.trace.diff._pairs import Path, pair_paths
from rangesvc.trace.model import TraceError
from rangesvc.trace.summary import METRICS, TOP_KERNELS, Document, Failure, Metric, Place, Range, Summary

MIN_SHARE = Fraction(1)
_FEWEST_STEPS_TO_TRIM = 3
_OTHER_METRICS = [metric for metric in METRICS if Place.DIFF in metric.shows]


class KernelChange(Struct):
    """A time is None where the kernel may be among those that a summary's top list leaves out."""

    name: str
    before_ns: int | None
    after_ns: int | None


class MetricChange(Struct):
    """A metric that adds up is given as a mean per call. None where a run did not measure it."""

    before: int | None
    after: int | None


class Change(Struct, kw_only=True):
    path: Path
    before_path: Path | None = None
    status: Literal["slower", "faster", "same", "added", "removed"]
    before_ns: int | None = None
    after_ns: int | None = None
    change_ns: int
    change_percent: float | None = None
    noise_ns: int | None = None
    before_rank: int | None = None
    after_rank: int | None = None
    share_percent: float
    counts: bool
    regression: bool = False
    kernels: list[KernelChange] = field(default_factory=list)
    #: By key, the metrics that are declared to show in a diff.
    metrics: dict[str, MetricChange] | UnsetType = UNSET


class Side(Struct):
    ranks: int
    steps: int
    step_ns: int | None
    failed: list[Failure]
    #: Those with no step to compare, where the others have some.
    ranks_left_out: int = 0


class Diff(Document, kw_only=True):
    format: Literal["rangesvc.diff"] = "rangesvc.diff"
    version: Literal[1] = 1
    measure: Measure
    per: Literal["step", "call"]
    fail_over_percent: float | None
    min_share_percent: float
    #: None without a limit.
    verdict: Literal["passed", "failed", "incomplete"] | None = None
    before: Side
    after: Side
    ranges: list[Change]
    notes: list[str] = field(default_factory=list)


class _Figures(NamedTuple):
    """One range in one run."""

    row: Range
    cost: Cost
    share_percent: Fraction
    kernels: dict[str, int]
    #: The most that any other kernel can have taken. None if there is no other.
    unlisted_ns: int | None


def compare(
    before: Summary,
    after: Summary,
    *,
    fail_over: Fraction | None = None,
    min_share: Fraction = MIN_SHARE,
    measure: Measure | None = None,
    kernels: int = TOP_KERNELS,
) -> Diff:
    """`fail_over` and `min_share` are percentages."""
    measure = _choose_measure(before, after, measure)
    runs = Run(before, measure), Run(after, measure)
    per_step = all(run.steps for run in runs)
    old, new = (
        {path: _figures(run, row, per_step, kernels) for path, row in run.rows.items()} for run in runs
    )
    pairs = pair_paths(old, new)
    changes, outside = [], 0
    for path, now in new.items():
        if path not in pairs:
            changes.append(_unpaired(now, min_share, added=True))
        elif (then := old.pop(pairs[path])).cost.ns or now.cost.ns:
            changes.append(_paired(then, now, fail_over, min_share))
        elif per_step and getattr(now.row, measure):
            outside += 1
    changes += [_unpaired(then, min_share, added=False) for then in old.values()]
    diff = Diff(
        measure=measure,
        per="step" if per_step else "call",
        fail_over_percent=None if fail_over is None else float(fail_over),
        min_share_percent=float(min_share),
        before=_side(runs[0], per_step),
        after=_side(runs[1], per_step),
        ranges=changes,
    )
    diff.notes = list(_notes(diff, outside))
    if fail_over is not None:
        diff.verdict = _verdict(diff)
    return diff


def paired(diff: Diff) -> list[Change]:
    return [change for change in diff.ranges if change.status not in ("added", "removed")]


def _side(run: Run, per_step: bool) -> Side:
    left_out = run.ranks_without_steps if per_step else 0
    return Side(run.ranks, run.steps, run.typical_step_ns, run.summary.failed, left_out)


def _choose_measure(before: Summary, after: Summary, asked: Measure | None) -> Measure:
    lacking = [name for name, summary in (("BEFORE", before), ("AFTER", after)) if not summary.gpu.events]
    if asked == "cpu_ns" or (asked is None and len(lacking) == 2):
        return "cpu_ns"
    if lacking:
        raise TraceError(
            f"no GPU work in {' or '.join(lacking)}, so GPU times cannot be compared. "
            "Record both runs in the same way, or pass --measure cpu"
        )
    return "gpu_ns"


def _figures(run: Run, row: Range, per_step: bool, most_kernels: int) -> _Figures:
    if per_step:
        cost, scale = run.per_step(row), run.kernel_scale(row)
        share = Fraction(100 * cost.ns, max(run.step_cost_ns, 1))
    else:
        cost, scale = run.per_call(row), Fraction(1, max(row.count, 1))
        share = Fraction(100 * getattr(row, run.measure), max(run.total_ns, 1))
    listed = row.kernels[:most_kernels] if run.measure == "gpu_ns" else []
    kernels = {kernel.name: round(kernel.ns * scale) for kernel in listed}
    if sum(kernel.events for kernel in listed) >= row.gpu_events:
        return _Figures(row, cost, share, kernels, None)
    rest_ns = round((row.gpu_ns - sum(kernel.ns for kernel in listed)) * scale)
    return _Figures(row, cost, share, kernels, min([rest_ns, *kernels.values()]))


def _unpaired(only: _Figures, min_share: Fraction, *, added: bool) -> Change:
    change = Change(
        path=only.row.path,
        status="added" if added else "removed",
        change_ns=only.cost.ns if added else -only.cost.ns,
        share_percent=float(only.share_percent),
        counts=only.share_percent >= min_share,
    )
    if added:
        change.after_ns, change.after_rank = only.cost.ns, only.cost.rank
    else:
        change.before_path, change.before_ns, change.before_rank = only.row.path, only.cost.ns, only.cost.rank
    return change


def _paired(old: _Figures, new: _Figures, fail_over: Fraction | None, min_share: Fraction) -> Change:
    ns, noise = new.cost.ns - old.cost.ns, _noise(old.cost, new.cost)
    share = max(old.share_percent, new.share_percent)
    change = Change(
        path=new.row.path,
        before_path=old.row.path,
        status="same" if abs(ns) <= (noise or 0) else "slower" if ns > 0 else "faster",
        before_ns=old.cost.ns,
        after_ns=new.cost.ns,
        change_ns=ns,
        change_percent=100 * ns / old.cost.ns if old.cost.ns else None,
        noise_ns=noise,
        before_rank=old.cost.rank,
        after_rank=new.cost.rank,
        share_percent=float(share),
        counts=share >= min_share,
    )
    if _OTHER_METRICS:
        change.metrics = {
            metric.key: MetricChange(_comparable(metric, old.row), _comparable(metric, new.row))
            for metric in _OTHER_METRICS
        }
    if change.status != "same":
        change.kernels = _kernel_changes(old, new, slower=ns > 0)
    if fail_over is not None:
        change.regression = change.counts and change.status == "slower" and 100 * ns > fail_over * old.cost.ns
    return change


def _comparable(metric: Metric, row: Range) -> int | None:
    """A total would grow with the length of the run."""
    value: int | None = getattr(row, metric.key)
    if value is not None and metric.adds_up:
        return round(value / max(row.count, 1))
    return value


def _noise(old: Cost, new: Cost) -> int | None:
    if old.spread_ns is None and new.spread_ns is None:
        return None
    spread = isqrt((old.spread_ns or 0) ** 2 + (new.spread_ns or 0) ** 2)
    # A range that runs every fourth step is in 2 of 10 steps, but in 3 of 12.
    chance = min(abs(new.frequency - old.frequency), old.frequency_error + new.frequency_error)
    if not chance:
        return spread
    rounding_ns = 2
    return spread + round(chance * (new.ns + 1) / new.frequency) + rounding_ns


def _kernel_changes(old: _Figures, new: _Figures, *, slower: bool) -> list[KernelChange]:
    """The kernels that surely moved in the same direction as their range, the largest move first."""
    lower, higher = (old, new) if slower else (new, old)
    moves = {
        name: ns - lower.kernels.get(name, lower.unlisted_ns or 0) for name, ns in higher.kernels.items()
    }

    def time(side: _Figures, name: str) -> int | None:
        return side.kernels.get(name, 0 if side.unlisted_ns is None else None)

    names = sorted((name for name in moves if moves[name] > 0), key=lambda name: (-moves[name], name))
    return [KernelChange(name, time(old, name), time(new, name)) for name in names]


def _verdict(diff: Diff) -> Literal["passed", "failed", "incomplete"]:
    if any(change.regression for change in diff.ranges):
        return "failed"
    # A rank that never has GPU work, such as a coordinator, is left out of both runs.
    lost_ranks = diff.after.ranks_left_out > diff.before.ranks_left_out
    unread = diff.before.failed or diff.after.failed
    return "incomplete" if unread or lost_ranks or not paired(diff) else "passed"


def _notes(diff: Diff, outside: int) -> Iterator[str]:
    work = " with GPU work" if diff.measure == "gpu_ns" else ""
    for name, side in (("BEFORE", diff.before), ("AFTER", diff.after)):
        if side.failed:
            yield f"Files of {name} that could not be read, and are left out: {len(side.failed):,}."
        if side.ranks_left_out:
            yield f"Ranks of {name} that have no steps{work}, and are left out: {side.ranks_left_out:,}."
        if not side.steps:
            yield (
                f"{name} has no steps{work}, so times are means per call and their noise is unknown. "
                "Loop over rangesvc.steps(loader), or call the torch profiler's step()."
            )
        elif diff.per == "step" and side.steps == 1:
            yield f"{name} has one step, so its noise is unknown and counts as none."
        elif diff.per == "step" and side.steps < _FEWEST_STEPS_TO_TRIM:
            yield f"{name} has two steps, too few to tell a warm-up from noise."
    if diff.before.ranks != diff.after.ranks:
        yield f"The number of ranks went from {diff.before.ranks:,} to {diff.after.ranks:,}."
    if outside:
        yield f"Ranges whose time lies outside the steps, and is not compared: {outside:,}."
    if not paired(diff):
        yield "Nothing was compared: no range with time is in both runs. Try --graphs, --modules or --ops."
    elif not any(change.counts for change in paired(diff)):
        yield f"No range counts: all have a share under {diff.min_share_percent:g}%. Lower --min-share."
