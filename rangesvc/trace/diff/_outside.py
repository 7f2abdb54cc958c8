"""Compares the GPU work that no range holds: all of it together, and kernel by kernel."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction

from rangesvc.trace.diff._change import Limits, change_between
from rangesvc.trace.diff._costs import Cost, Run, slowest_of, step_cost
from rangesvc.trace.diff._period import Pace, PeriodGate
from rangesvc.trace.diff._schema import Change
from rangesvc.trace.summary import Amount, Budget, Gpu

#: A stored key of `Gpu.unattributed`.
_NO_LAUNCH = "no launch in the trace"


def outside_change(
    runs: tuple[Run, Run], gate: PeriodGate, limits: Limits, repeats: int | None
) -> Change | None:
    """Per step; with no steps, per repeat of the work if both runs are as long, and else per launch."""
    gpus = [run.summary.gpu for run in runs]
    amounts = [_launched_outside(gpu) for gpu in gpus]
    if not any(amount.ns for amount in amounts):
        return None
    if gate.change and gate.change.basis != "trace":
        before, after = (run.summary.budget for run in runs)
        # The budget has one owner for this work and for that which was launched before the trace began.
        earlier = (gpu.unattributed.get(_NO_LAUNCH, Amount()).ns for gpu in gpus)
        if before is None or after is None or max(earlier) > max(amount.ns for amount in amounts):
            return None
        old, new = _per_step(before, gate.paces[0]), _per_step(after, gate.paces[1])
        share = Fraction(100 * max(old.ns, new.ns), max(gate.change.typical.before_ns, 1))
        return change_between((), old, new, share, limits) if old.ns or new.ns else None
    # With no steps, a total cannot be rid of the collectives, whose time is mostly waiting.
    if any(gpu.communication_ns for gpu in gpus) or not (repeats or all(each.events for each in amounts)):
        return None
    old, new = (Cost(amount.ns // (repeats or amount.events)) for amount in amounts)
    share = max(Fraction(100 * amount.ns, max(gpu.ns, 1)) for amount, gpu in zip(amounts, gpus, strict=True))
    return change_between((), old, new, share, limits)


def kernel_changes(runs: tuple[Run, Run], limits: Limits, most: int, *, gates: bool) -> list[Change]:
    """The top kernels per launch, if most work has no range. Where steps decide, they only inform."""
    before, after = (run.summary.gpu for run in runs)
    if all(2 * sum(each.ns for each in gpu.unattributed.values()) <= gpu.ns for gpu in (before, after)):
        return []
    known = {kernel.name: kernel for kernel in before.kernels[:most]}
    changes = []
    for new in after.kernels[:most]:
        if old := known.get(new.name):
            share = max(Fraction(100 * old.ns, max(before.ns, 1)), Fraction(100 * new.ns, max(after.ns, 1)))
            costs = Cost(old.ns // old.events), Cost(new.ns // new.events)
            change = change_between((new.name,), *costs, share, limits)
            change.regression &= gates and not runs[1].summary.is_communication(new.name)
            changes.append(change)
    return changes


def _launched_outside(gpu: Gpu) -> Amount:
    amounts = [amount for reason, amount in gpu.unattributed.items() if reason != _NO_LAUNCH]
    return Amount(sum(amount.events for amount in amounts), sum(amount.ns for amount in amounts))


def _per_step(budget: Budget, pace: Pace) -> Cost:
    times: Counter[int] = Counter()
    for share in budget.shares:
        if not share.path and share.kind in ("compute", "copy"):
            times.update(dict(zip(share.period, share.ns, strict=True)))
    costs = []
    for rank, kept in pace.kept.items():
        # A host that runs ahead, or falls back, moves work from one period to another.
        busy = [times[at] * pace.ns[at] // budget.period_ns[at] for at in kept if times[at]]
        if busy:
            costs.append(step_cost(busy, len(kept), rank))
    return slowest_of(costs)
