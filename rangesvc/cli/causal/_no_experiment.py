"""Says why a run made no experiment, from what its program saw."""

from __future__ import annotations

from rangesvc._runtime import from_environment
from rangesvc.causal.runtime import LEAST_VISITS, Plan, Seen
from rangesvc.cli._checks import active_filters, silencers


def why_no_experiment(plan: Plan, seen: Seen | None) -> str:
    if silenced := silencers(from_environment()[0]):
        return f"{silenced[0]}."
    if seen is None:
        return "The program never imported rangesvc, or was killed before its first experiment ended."
    reasons = []
    if not seen.visits:
        reasons.append(
            "It reached no progress point: loop over rangesvc.steps(), or call rangesvc.progress(). "
            "Those in forked children do not count."
        )
    if not seen.has_range_to_try:
        reasons.append(_why_no_range(plan, seen))
    if reasons:
        return " ".join(reasons + [f"{setting} may hide ranges." for setting in active_filters()[:1]])
    return (
        f"It was too short: it made {seen.visits:,} steps in {seen.visited_ns / 1e9:.2f} s, and the first "
        f"experiment needs over {2 * LEAST_VISITS} steps and {2 * plan.duration_ns / 1e9:g} s once a range "
        "has run. Run for longer, or lower --duration."
    )


def _why_no_range(plan: Plan, seen: Seen) -> str:
    tasks = "start/end ranges, such as those in asyncio tasks, which get no experiments"
    if plan.ranges and seen.other_ranges:
        also = f", and {tasks}" if seen.has_start_end_range else ""
        return (
            f"No range matches --ranges {','.join(plan.ranges)}: it has {', '.join(seen.other_ranges)}{also}."
        )
    if seen.has_start_end_range:
        return f"It has only {tasks}. Annotate code that runs outside the tasks."
    if seen.other_ranges:
        return (
            "It has only `step` ranges, and a faster step is a faster program. Annotate the parts of a step."
        )
    return "It has no ranges: annotate the code that you might speed up."
