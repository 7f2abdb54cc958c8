"""Finds which part of the budget made the period longer, and on which ranks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from rangesvc.trace.diff._pairs import Path
from rangesvc.trace.diff._period import Pace
from rangesvc.trace.diff._schema import Growth
from rangesvc.trace.summary import Budget, Summary
from rangesvc.trace.summary.budget import KindName

_Owner = tuple[KindName, Path]


class _RankBudget(NamedTuple):
    """Means per step. An owner's time leaves out the paths below its own."""

    owners: Counter[_Owner]
    between_ns: int
    #: The owners that are collectives, or waits for them.
    waits: set[_Owner]


def find_growth(
    before: Summary, after: Summary, paces: tuple[Pace, Pace], pairs: dict[Path, Path], change_ns: int
) -> Growth | None:
    """None where ranks grew in different places, and the traces do not show which of them wait."""
    if before.budget is None or after.budget is None:
        return None
    new_path = {old: new for new, old in pairs.items()}
    old = _rank_budgets(before, before.budget, paces[0], lambda path: new_path.get(path, path))
    new = _rank_budgets(after, after.budget, paces[1], lambda path: path)
    # A rank that is new is compared with the first.
    runs = {rank: (old.get(rank, old[min(old)]), new[rank]) for rank in sorted(new)}

    def grew_by(rank: int, *, waits: bool) -> int:
        then, now = (sum(_part(each, waits=waits).values()) for each in runs[rank])
        return now - then

    late = [rank for rank in runs if 2 * grew_by(rank, waits=False) >= change_ns]
    if not late:
        # The rank that waits least shows what the exchange itself costs.
        return _largest(*runs[min(runs, key=lambda rank: grew_by(rank, waits=True))], waits=True)
    grown = {rank: _largest(*runs[rank], waits=False) for rank in late}
    if len(late) == len(runs):
        lateness: Counter[int] = Counter()
        for sign, summary in ((-1, before), (1, after)):
            for straggler in summary.stragglers:
                lateness[straggler.rank] += sign * straggler.excess_ns
        named = [rank for rank in late if 2 * lateness[rank] >= change_ns]
        if len({(each.kind, each.path[:2]) for each in grown.values()}) == 1 and not named:
            return grown[late[0]]
        # A wait that no range marks looks like work, on every rank but the late ones.
        late = named or (late if after.gpu.events else [])
    if not late:
        return None
    growth = max((grown[rank] for rank in late), key=lambda each: each.after_ns - each.before_ns)
    growth.ranks = sorted(late) if len(late) < len(runs) else []
    return growth


def _rank_budgets(
    summary: Summary, budget: Budget, pace: Pace, renamed: Callable[[Path], Path]
) -> dict[int, _RankBudget]:
    rank_of = {period: rank for rank, kept in pace.kept.items() for period in kept}
    totals: defaultdict[int, Counter[_Owner]] = defaultdict(Counter)
    for share in budget.shares:
        owner = share.kind, renamed(share.path)
        for period, ns in zip(share.period, share.ns, strict=True):
            if period in rank_of:
                totals[rank_of[period]][owner] += ns
    budgets = {}
    for rank, kept in pace.kept.items():
        # Where the host runs ahead, these periods also hold the GPU work of earlier steps.
        scale = sum(pace.ns[period] for period in kept) / max(totals[rank].total(), 1) / len(kept)
        owners = Counter({owner: round(ns * scale) for owner, ns in totals[rank].items()})
        between_ns = round(scale * sum(budget.between_ns[period] for period in kept))
        budgets[rank] = _RankBudget(owners, between_ns, {each for each in owners if _is_wait(summary, *each)})
    return budgets


def _part(budget: _RankBudget, *, waits: bool) -> dict[_Owner, int]:
    return {owner: ns for owner, ns in budget.owners.items() if (owner in budget.waits) == waits}


def _is_wait(summary: Summary, kind: KindName, path: Path) -> bool:
    return kind == "communication" or (
        kind in ("host", "starved") and any(map(summary.is_communication, path))
    )


def _largest(before: _RankBudget, after: _RankBudget, *, waits: bool) -> Growth:
    """The kind that grew most, and the deepest path that holds over half of that, or else most of it."""
    old, new = _part(before, waits=waits), _part(after, waits=waits)
    kinds: Counter[KindName] = Counter()
    for sign, owners in ((-1, old), (1, new)):
        for (kind, _), ns in owners.items():
            kinds[kind] += sign * ns
    kind = max(kinds, key=kinds.__getitem__, default="unknown")
    then, now = _with_children(old, kind), _with_children(new, kind)
    grew = {path: ns - then[path] for path, ns in now.items()}
    most = max(grew.values(), default=0)
    holders = [path for path, ns in grew.items() if 2 * ns > most]
    path = max(holders, key=lambda path: (len(path), grew[path]), default=())
    on_host = kind in ("starved", "host")
    between = on_host and not path and 2 * (after.between_ns - before.between_ns) > most
    return Growth(kind, path, between, then[path], now[path], [])


def _with_children(owners: dict[_Owner, int], kind: KindName) -> Counter[Path]:
    """The empty path is no parent here: it keeps the time outside every range."""
    totals: Counter[Path] = Counter()
    for (each, path), ns in owners.items():
        if each == kind:
            for depth in range(min(len(path), 1), len(path) + 1):
                totals[path[:depth]] += ns
    return totals
