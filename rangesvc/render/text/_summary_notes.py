"""The sentences under a summary's table."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from statistics import median_low

from rangesvc.render import format_duration, printable
from rangesvc.render.text._cells import percent_cell
from rangesvc.render.text._columns import screen_width
from rangesvc.trace.summary import Gpu, Summary, counted_steps, remedy_for, typical_step

_WIDEST_PROSE = 110


def print_notes(summary: Summary, *, explain_share: bool = True) -> None:
    gpu, notes = summary.gpu, []
    if summary.steps:
        measure = "GPU busy" if gpu.events else "CPU"
        legend = f' "step" is {measure} time as a share of step time.' if explain_share else ""
        notes.append(_step_note(summary) + legend)
    if gpu.communication_ns:
        notes.append(
            f"GPU: compute {format_duration(gpu.compute_ns)}, "
            f"communication {format_duration(gpu.communication_ns)} "
            f"({format_duration(gpu.exposed_communication_ns)} exposed), "
            f"idle {format_duration(gpu.idle_ns)}. --breakdown splits each range."
        )
    if summary.straggler:
        notes.append(f"Straggler: {summary.straggler.evidence}")
    notes += [*_unattributed_notes(gpu), *_graph_notes(gpu)]
    notes += summary.assumptions
    if notes:
        width = min(screen_width(), _WIDEST_PROSE)
        print(
            "", *(textwrap.fill(printable(note), width, subsequent_indent="  ") for note in notes), sep="\n"
        )


def _step_note(summary: Summary) -> str:
    note, counted = f"Steps: {len(summary.steps):,}", counted_steps(summary)
    if not counted:
        return f"{note}, of which none ended."
    typical = summary.steps[typical_step(summary.steps, counted)]
    note += f", median {format_duration(typical.ns)}"
    if typical.gpu_period_ns is not None:
        cpu = median_low(summary.steps[index].cpu_ns for index in counted)
        period = median_low(summary.steps[index].gpu_period_ns or 0 for index in counted)
        note += f" (CPU {format_duration(cpu)}, GPU period {format_duration(period)})"
    if len(counted) < len(summary.steps):
        all_ended = not any(step.unfinished for step in summary.steps)
        kind = "with GPU work" if all_ended and typical.gpu_period_ns is not None else "that are whole"
        note += f" over the {len(counted):,} {kind}"
    return f"{note}."


def _unattributed_notes(gpu: Gpu) -> Iterator[str]:
    for reason, amount in gpu.unattributed.items():
        share = percent_cell(100 * amount.ns / max(gpu.ns, 1))
        yield (
            f"Unattributed, {reason}: {amount.events:,} of {gpu.events:,} GPU events, "
            f"{format_duration(amount.ns)} ({share}).{_advice('attribute', reason)}"
        )


def _graph_notes(gpu: Gpu) -> Iterator[str]:
    matched, unmatched = gpu.graph_matched, gpu.graph_unmatched
    total = sum(amount.events for amount in (*matched.values(), *unmatched.values()))
    if matched:
        labelled = sum(amount.events for amount in matched.values())
        ways = ", ".join(f"{amount.events:,} by {match}" for match, amount in matched.items())
        yield f"Graph replays: {labelled:,} of {total:,} events labelled ({ways})."
    for reason, amount in unmatched.items():
        yield (
            f"Left at their launch, {reason}: {amount.events:,} of {total:,} graph events, "
            f"{format_duration(amount.ns)}.{_advice('label', reason)}"
        )


def _advice(verb: str, reason: str) -> str:
    remedy = remedy_for(reason)
    return f" To {verb} them, {remedy}." if remedy else ""
