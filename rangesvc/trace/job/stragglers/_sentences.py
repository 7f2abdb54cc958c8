"""What is said of a slow rank, and of one that cannot be told."""

from __future__ import annotations

from rangesvc._util import format_duration
from rangesvc.trace.job.stragglers._accounts import Accounts
from rangesvc.trace.job.stragglers._cause import Cause
from rangesvc.trace.job.stragglers._grid import Grid
from rangesvc.trace.job.stragglers._lateness import Late, Pattern, settled
from rangesvc.waits import Path

IN_COLLECTIVES = "collectives"
IN_HIDDEN_WAITS = "ranges that may hold a wait"

RECORD_WAITS = (
    "Record the collectives: use `rangesvc run --torch` or torch.profiler, "
    'or put a range with "wait" in its name round each.'
)
NO_COLLECTIVES = (
    f"Cannot tell whether a rank holds the others up: no collective is in the traces. {RECORD_WAITS}"
)
AWAITED = " The others wait for it in collectives."
INFERRED = " The others spend that time in ranges that can hold a wait."
NOT_AWAITED = " The traces do not show the others waiting for it."

_LISTED_STEPS = 6
_EXTRA = {
    "compute": "does {} more GPU work",
    "copy": "spends {} more on copies",
    "starved": "leaves its GPU waiting for the host {} longer",
    "queued": "has work waiting to start on an idle GPU for {} longer",
    "unknown": "leaves its GPU idle for {} longer",
    "host": "does {} more CPU work",
}


def duration(ns: float) -> str:
    return format_duration(round(ns))


def late_rank(accounts: Accounts, late: Late, cause: Cause, period_ns: float) -> str:
    grid = accounts.grid
    extra = _EXTRA.get(cause.kind or "", "works {} longer").format(duration(cause.ns))
    if not grid.has_steps:
        when = "over the trace"
    elif late.pattern == Pattern.STEADY:
        when = f"in a step of {duration(period_ns)}"
    else:
        when = f"in {_steps(grid, late)}"
    sentence = f"Rank {grid.ranks[late.row]} {extra} than the median rank {when}"
    if cause.path is not None:
        name = "/".join(cause.path) or f"the time {_place(grid, ())}"
        sentence += f"; {name} accounts for {duration(cause.path_ns)}"
    return f"{sentence}."


def waits(own_ns: float, others_ns: float) -> str:
    return f" It waits {duration(own_ns)} in collectives, and the median rank {duration(others_ns)}."


def unproven(grid: Grid, late: Late, cause: Cause | None) -> str:
    """Of a rank that waits least, but too rarely or for no reason that the traces show."""
    seen = _waits_less(grid, late)
    if cause is None:
        return (
            f"Cannot tell whether a rank is slow. {seen}, but no work of its own explains that. "
            "Record more steps, with ranges round the loader and whatever runs between steps."
        )
    where = "" if cause.path is None else f", after extra time {_place(grid, cause.path)}"
    return (
        f"Cannot tell whether a rank is slow. {seen}{where}. Record more steps, to see whether that recurs."
    )


def within_noise(grid: Grid, late: Late) -> str:
    return (
        f"Cannot tell whether a rank is slow. {_waits_less(grid, late)}, but its steps vary about as much. "
        "Record on a machine that is less busy."
    )


def _waits_less(grid: Grid, late: Late) -> str:
    when = f"in {_steps(grid, late)}" if grid.has_steps else "over the trace"
    return f"Rank {grid.ranks[late.row]} waits {duration(late.ns)} less than the median rank {when}"


def wait_or_work(grid: Grid, pair: list[tuple[int, Path, float]]) -> str:
    first, second = (f"{rank} spends {duration(ns)} more {_place(grid, path)}" for rank, path, ns in pair)
    when = "In a step" if grid.has_steps else "Over the trace"
    return (
        f"Cannot tell which rank is slow. {when}, rank {first}, and rank {second}: "
        f"either could be waiting for the other. {RECORD_WAITS}"
    )


def _place(grid: Grid, path: Path) -> str:
    if path:
        return f"in {'/'.join(path)}"
    return "between steps or outside every range" if grid.has_steps else "outside every range"


def _steps(grid: Grid, late: Late) -> str:
    numbers = [str(grid.numbers[column]) for column in late.columns]
    if len(numbers) == 1:
        return f"step {numbers[0]}"
    listed = ", ".join(numbers[:_LISTED_STEPS]) + (", ..." if len(numbers) > _LISTED_STEPS else "")
    return f"{len(numbers):,} of {len(settled(len(grid.numbers))):,} steps ({listed})"
