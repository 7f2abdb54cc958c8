"""The page of `rangesvc report`, section by section."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

import msgspec

from rangesvc.render import format_duration, plural
from rangesvc.render.html._chart_data import Heat, StepTimes, heat_map, range_columns, step_times
from rangesvc.render.html._findings import findings, percent, total
from rangesvc.render.html._page import Section, asset, note, plot, render_page, table
from rangesvc.trace.model import short_kernel_names
from rangesvc.trace.summary import Amount, Gpu, Summary, job_ranks, remedy_for

_SCRIPTS = ("ranges.js", "flame.js", "tree.js", "charts.js")


def render_report(summary: Summary, title: str, more: Sequence[Section] = ()) -> bytes:
    """The sections in `more` come before the last one, which says what the figures leave out."""
    steps, heat = step_times(summary), heat_map(summary)
    sections = [
        Section("findings", "Findings", _findings(summary)),
        Section("flame", "Flame graph", asset("flame.html")),
        Section("ranges", "Ranges", asset("tree.html")),
        *([Section("kernels", "Top kernels", _kernels(summary.gpu))] if summary.gpu.kernels else []),
        Section("steps", "Step times", _steps(summary, steps)),
        *([Section("ranks", "Ranks", _ranks(summary, heat))] if heat else []),
        *more,
        Section("coverage", "Coverage", _coverage(summary)),
    ]
    charts = msgspec.to_builtins({"has_gpu": bool(summary.gpu.events), "steps": steps, "heat": heat})
    return render_page(title, sections, charts | range_columns(summary), _SCRIPTS)


def _findings(summary: Summary) -> str:
    items = "".join(
        f'<li class="{"alert" if alert else ""}"><strong>{escape(lead)}</strong> {escape(detail)}</li>'
        for lead, detail, alert in findings(summary)
    )
    counts = (
        plural(len({source.path for source in summary.sources}), "file"),
        plural(len(summary.ranges), "range"),
        plural(summary.gpu.events, "GPU event"),
    )
    return f'<ul class="findings">{items}</ul>' + note(f"From {', '.join(counts)}.")


def _kernels(gpu: Gpu) -> str:
    short = short_kernel_names(top.name for top in gpu.kernels)
    rows = [
        (format_duration(top.ns), percent(top.ns, gpu.ns), f"{top.events:,}", short[top.name])
        for top in gpu.kernels
    ]
    listed = percent(sum(top.ns for top in gpu.kernels), gpu.ns)
    text = f"Over the whole trace, in ranges or not. These take {listed} of {format_duration(gpu.ns)}."
    return table("", ("GPU", "Of GPU time", "Events", "Kernel, copy or memset"), rows) + note(text)


def _steps(summary: Summary, steps: StepTimes | None) -> str:
    if steps is None:
        return note("No whole steps. Loop over rangesvc.steps(loader), or call the torch profiler's step().")
    text = "A step's time is " + (
        "the longer of its CPU range and the period of its GPU work. Steps with no GPU work are left out."
        if any(step.gpu_period_ns is not None for step in summary.steps)
        else "that of its CPU range."
    )
    if any(step.unfinished for step in summary.steps):
        text += " Steps that never ended are left out."
    if steps.stride > 1:
        text += f" Each point covers {steps.stride:,} steps."
    span = f"{format_duration(min(steps.least))} to {format_duration(max(steps.most))}"
    return plot("steps-plot", f"Step times, from {span}.") + note(text)


def _ranks(summary: Summary, heat: Heat) -> str:
    ranks = len(job_ranks(summary).numbers)
    measure = "GPU time outside collectives" if summary.gpu.events else "CPU time, waiting included,"
    text = f"Each rank's {measure} less the median rank's."
    if heat.per_step:
        text += " Totals are divided by the rank's number of steps."
    if len(heat.paths) < len(summary.ranges):
        text += f" Only the {len(heat.paths)} most uneven of {len(summary.ranges):,} ranges are shown."
    if len(heat.ranks) < ranks:
        text += f" Only the {len(heat.ranks)} of {ranks:,} ranks furthest from the median are shown."
    description = "Heat map of ranks against ranges. The table of ranges names the slowest rank of each."
    return plot("heat-plot", description) + note(text)


def _coverage(summary: Summary) -> str:
    gpu = summary.gpu
    if gpu.events:
        lost = total(gpu.unattributed)
        text = (
            f"Ranges account for {gpu.events - lost.events:,} of {plural(gpu.events, 'GPU event')}: "
            f"{format_duration(gpu.ns - lost.ns)} of {format_duration(gpu.ns)}."
        )
    else:
        text = "The traces hold no GPU work, so all times are elapsed time on the CPU."
    if replayed := total(gpu.graph_matched, gpu.graph_unmatched).events:
        text += f" Of {replayed:,} events in graph replays, {total(gpu.graph_matched).events:,} are labelled."
    warnings = [
        (summary.sources[flag.source].path, f"{flag.events:,}", format_duration(flag.ns), flag.message)
        for flag in sorted(summary.warnings, key=lambda flag: -flag.ns)
    ]
    skipped = [(cause, f"{count:,}") for cause, count in summary.skipped.items()]
    parts = (
        f"<p>{escape(text)}</p>",
        _causes("Not attributed", gpu.unattributed, summary),
        _causes("Graph events left at their launch", gpu.graph_unmatched, summary),
        table("Files that could not be read", ("File", "Cause"), [(f.path, f.error) for f in summary.failed]),
        table("Warnings", ("File", "Events", "Time", "Warning"), warnings),
        table("Records skipped or mended", ("Cause", "Records"), skipped),
    )
    return "".join(parts)


def _causes(caption: str, amounts: dict[str, Amount], summary: Summary) -> str:
    rows = [
        (
            cause,
            f"{lost.events:,}",
            format_duration(lost.ns),
            percent(lost.ns, summary.gpu.ns),
            remedy_for(cause, summary.range_options) or "",
        )
        for cause, lost in sorted(amounts.items(), key=lambda item: -item[1].ns)
    ]
    return table(caption, ("Cause", "Events", "Time", "Share", "Remedy"), rows)
