"""Evaluations and checkpoints between steps. They are part of a period, but no sign of a slow step."""

from __future__ import annotations

from msgspec.structs import replace

from rangesvc.trace.explain._tally import Tally
from rangesvc.trace.explain._words import listed

# By a range's name: what to call it, and how to spend less on it.
_KINDS = {
    "evaluation": ("evaluation", "Evaluate less often, or on less data."),
    "checkpoint": ("checkpoints", "Save less often, or in the background."),
    "prefill": ("prefill", "Shorten the prompts, or reuse the cache of a prefix that they share."),
}


class Pauses:
    """`rest` is the tally without them."""

    def __init__(self, tally: Tally) -> None:
        self._paths = {
            path
            for path, row in tally.rows.items()
            if tally.has_steps and path[-1] in _KINDS and not any(row.by_step.count)
        }
        budget = tally.budget
        kept, names = [], set()
        period_ns, pace_ns, between_ns = list(budget.period_ns), list(budget.pace_ns), list(budget.between_ns)
        for share in budget.shares:
            if (name := self._name_in(share.path)) is None:
                kept.append(share)
                continue
            names.add(name)
            for period, ns in zip(share.period, share.ns, strict=True):
                for column in (period_ns, pace_ns, between_ns):
                    column[period] = max(column[period] - ns, 0)
        self.name = listed([called for name, (called, _) in _KINDS.items() if name in names]) if names else ""
        rest = replace(budget, shares=kept, period_ns=period_ns, pace_ns=pace_ns, between_ns=between_ns)
        self.rest = Tally(tally.summary, rest, tally.periods) if names else tally

    def _name_in(self, path: tuple[str, ...]) -> str | None:
        return next((name for depth, name in enumerate(path) if path[: depth + 1] in self._paths), None)

    def advice(self, path: tuple[str, ...]) -> str:
        name = self._name_in(path)
        return "" if name is None else _KINDS[name][1]
