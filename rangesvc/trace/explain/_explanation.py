"""From a summary to its explanation."""

from __future__ import annotations

from rangesvc.trace.explain._schema import Explanation, Finding
from rangesvc.trace.explain._tally import Tally
from rangesvc.trace.explain._words import listed, percent
from rangesvc.trace.summary import Summary, job_ranks


def explain_summary(summary: Summary) -> Explanation:
    """It has no budget if the summary has none, or if no step ended. The headline then says so."""
    ranks = len(job_ranks(summary).numbers)
    budget = summary.budget
    if budget is None:
        headline = "Cannot tell where the time goes: a summary was saved without a budget."
        return Explanation(headline=headline, ranks=ranks)
    if not sum(budget.period_ns):
        reason = "no step ended" if summary.steps else "the trace is empty"
        return Explanation(headline=f"Cannot tell where the time goes: {reason}.", ranks=ranks)
    tally = Tally(summary, budget, range(len(budget.period_ns)))
    kinds = [f"{percent(ns, tally.period_ns)} {kind}" for kind, ns in tally.kinds.most_common(3)]
    subject = "A step takes" if tally.has_steps else "The trace lasts"
    return Explanation(
        steps=tally.steps,
        period_ns=tally.period_ns,
        budget=tally.entries,
        findings=[
            Finding(
                each.kind, each.path, f"{tally.amount(each.ns)} is {each.kind} {tally.where(each)}.", each.ns
            )
            for each in tally.places[:3]
        ],
        headline=f"{subject} {tally.mean(tally.period_ns)}: {listed(kinds)}.",
        periods=len(tally.periods),
        ranks=ranks,
        between_ns=tally.between_ns,
    )
