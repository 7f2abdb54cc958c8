"""A summary as text for people."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator
from operator import attrgetter
from statistics import median_low

from rangesvc.render import format_duration, printable
from rangesvc.render.text._columns import Line, lay_out, screen_width
from rangesvc.trace.attribution import REASONS
from rangesvc.trace.attribution.replays import UNMATCHED
from rangesvc.trace.summary import BREAKDOWN, Kernel, Range, Step, Summary

_LONGEST_KERNEL = 80
_WIDEST_PROSE = 110
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|\b(?:at|native|c10|std|detail)::")


def print_tree(
    summary: Summary,
    *,
    percentiles: bool = False,
    ranks: bool = False,
    breakdown: bool = False,
    most_rows: int | None = None,
) -> None:
    columns = _columns(summary, percentiles)
    lines = [Line(0, "range", [heading for heading, _ in columns])]
    for row in summary.ranges[:most_rows]:
        note = f" ({row.unfinished:,} still open)" if row.unfinished else ""
        lines.append(Line(len(row.path) - 1, row.path[-1], [cell(row) for _, cell in columns], note))
        lines += [_kernel_line(kernel, len(row.path)) for kernel in row.kernels]
    if summary.gpu.events:
        gpu = summary.gpu
        totals = {"GPU": _brief(gpu.ns), "busy": _brief(gpu.busy_ns)}
        lines.append(Line(0, "all GPU work", [totals.get(heading, "") for heading, _ in columns]))
        lines += [_kernel_line(kernel, 1) for kernel in gpu.kernels]
    if len(lines) > 1:
        print("\n".join(lay_out(lines)))
    if most_rows is not None and len(summary.ranges) > most_rows:
        print(f"(only the first {most_rows} rows are shown: `rangesvc summary` prints all)")
    if breakdown and summary.gpu.events:
        _print_breakdown(summary)
    if ranks and any(row.ranks for row in summary.ranges):
        _print_ranks(summary)
    _print_notes(summary)


def _print_breakdown(summary: Summary) -> None:
    lines = [Line(0, "GPU time", ["compute", "comm", "exposed", "idle"])]
    for row in summary.ranges:
        if row.gpu_events:
            cells = [_brief(getattr(row, key) or None) for key in BREAKDOWN]
            lines.append(Line(len(row.path) - 1, row.path[-1], cells))
    lines.append(Line(0, "all GPU work", [_brief(getattr(summary.gpu, key) or None) for key in BREAKDOWN]))
    print("", *lay_out(lines), sep="\n")


def _print_ranks(summary: Summary) -> None:
    ranks = len({source.job_rank for source in summary.sources})
    lines = [Line(0, f"over {ranks:,} ranks", ["time", "min", "median", "max", "slowest"])]
    for row in summary.ranges:
        if spread := row.ranks:
            times = map(_brief, (spread.min_ns, spread.median_ns, spread.max_ns))
            cells = [spread.measure[:3].upper(), *times, f"rank {spread.slowest_rank}"]
            note = f" (on {len(row.by_rank.rank):,})" if len(row.by_rank.rank) < ranks else ""
            lines.append(Line(len(row.path) - 1, row.path[-1], cells, note))
    print("", *lay_out(lines), sep="\n")


def print_steps(summary: Summary) -> None:
    """Print each step's times, with the tree of the ranges in it."""
    has_gpu = bool(summary.gpu.events)
    lines = [Line(0, "range", ["count", "CPU", *(["GPU", "period", "time"] if has_gpu else [])])]
    for step, entries in steps_with_ranges(summary):
        source = summary.sources[step.source]
        where = source.path if source.rank is None else f"rank {source.rank}"
        title = f"step {step.number}" + (f" of {where}" if len(summary.sources) > 1 else "")
        times = [step.cpu_ns, *([step.gpu_ns, step.gpu_period_ns, step.ns] if has_gpu else [])]
        lines.append(Line(0, title, ["", *map(_full, times)], " (still open)" * step.unfinished))
        for row, count, cpu_ns, gpu_ns in entries:
            cells = [
                f"{count:,}",
                _full(cpu_ns if (count or cpu_ns) and _ran_on_cpu(row) else None),
                *[_full(gpu_ns)] * has_gpu,
            ]
            lines.append(Line(len(row.path), row.path[-1], cells))
    print("\n".join(lay_out(lines)))
    _print_notes(summary, explain_share=False)


def steps_with_ranges(summary: Summary) -> Iterator[tuple[Step, list[tuple[Range, int, int, int]]]]:
    """Each step, with its ranges and their count, CPU time and GPU time in it."""
    entries: list[list[tuple[Range, int, int, int]]] = [[] for _ in summary.steps]
    for row in summary.ranges:
        series = row.by_step
        for index, count, cpu, gpu in zip(
            series.index, series.count, series.cpu_ns, series.gpu_ns, strict=True
        ):
            entries[index].append((row, count, cpu, gpu))
    return zip(summary.steps, entries, strict=True)


def step_share(summary: Summary) -> Callable[[Range], float | None]:
    """A function that gives a range's percentage of the steps' time."""
    step_ns = sum(step.ns for step in summary.steps)

    def share(row: Range) -> float | None:
        ns = row.gpu_busy_in_steps_ns if summary.gpu.events else sum(row.by_step.cpu_ns)
        return 100 * ns / step_ns if ns and step_ns else None

    return share


def _columns(summary: Summary, percentiles: bool) -> list[tuple[str, Callable[[Range], str]]]:
    has_gpu, share = bool(summary.gpu.events), step_share(summary)
    duration = _brief if has_gpu else _full
    columns: list[tuple[str, Callable[[Range], str]]] = [
        ("count", lambda row: f"{row.count:,}" if row.count or row.cpu_ns else "-"),
        ("CPU", lambda row: duration(row.cpu_ns if _ran_on_cpu(row) else None)),
        ("self", lambda row: duration(row.cpu_self_ns if _ran_on_cpu(row) else None)),
    ]
    if has_gpu:
        columns += [
            ("GPU", lambda row: duration(row.gpu_ns if row.gpu_events else None)),
            ("self", lambda row: duration(row.gpu_self_ns or None)),
            ("busy", lambda row: duration(row.gpu_busy_ns if row.gpu_events else None)),
        ]
    backward = attrgetter("backward_gpu_ns" if has_gpu else "backward_cpu_ns")
    if any(map(backward, summary.ranges)):
        columns.append(("bwd", lambda row: duration(backward(row) or None)))
    if percentiles or not has_gpu:
        columns += [
            ("p50", lambda row: duration(row.cpu_p50_ns)),
            ("p99", lambda row: duration(row.cpu_p99_ns)),
        ]
    if summary.steps:
        columns.append(("step", lambda row: _percent(share(row))))
    return columns


def _ran_on_cpu(row: Range) -> bool:
    """False for a path that only GPU events' labels give."""
    return bool(row.cpu_ns or row.unfinished) or row.cpu_p50_ns is not None


def _kernel_line(kernel: Kernel, depth: int) -> Line:
    name = f"* {kernel.events:,}x {short_kernel_name(kernel.name)}"
    return Line(depth, name, ["", "", "", _brief(kernel.ns)])


def short_kernel_name(name: str) -> str:
    """Drop a C++ name's return type, parameters and common namespaces, and its innermost templates."""
    if not name.startswith("void ") and "::" not in name and "*" not in name:
        return name  # such as "Memcpy HtoD (Pinned -> Device)"
    depth, pieces = 0, list[tuple[int, str]]()
    for piece in re.findall(r"[<>(]|[^<>(]+", _NOISE.sub("", name)):
        if piece == "(" and depth == 0 and pieces:
            break
        depth -= piece == ">"
        pieces.append((depth, piece))
        depth += piece == "<"
    for deepest in (3, 2, 1, 0):
        short = "".join(piece for depth, piece in pieces if depth <= deepest)
        if len(short) <= _LONGEST_KERNEL:
            break
    return short


def _print_notes(summary: Summary, explain_share: bool = True) -> None:
    notes = [_step_note(summary, explain_share)] if summary.steps else []
    if summary.gpu.communication_ns:
        compute, communication, exposed, idle = (_full(getattr(summary.gpu, key)) for key in BREAKDOWN)
        notes.append(
            f"GPU: compute {compute}, communication {communication} ({exposed} exposed), idle {idle}. "
            "--breakdown splits each range."
        )
    if summary.straggler:
        notes.append(f"Straggler: {printable(summary.straggler.evidence)}")
    remedies = dict(REASONS.values())
    for reason, amount in summary.gpu.unattributed.items():
        share = _percent(100 * amount.ns / max(summary.gpu.ns, 1))
        notes.append(
            f"Unattributed, {reason}: {amount.events:,} of {summary.gpu.events:,} GPU events, "
            f"{_full(amount.ns)} ({share}). To attribute them, {remedies[reason]}."
        )
    notes += _graph_notes(summary)
    if notes:
        width = min(screen_width(), _WIDEST_PROSE)
        print("", *(textwrap.fill(note, width, subsequent_indent="  ") for note in notes), sep="\n")


def _graph_notes(summary: Summary) -> Iterator[str]:
    matched, unmatched = summary.gpu.graph_matched, summary.gpu.graph_unmatched
    total = sum(amount.events for amount in (*matched.values(), *unmatched.values()))
    if matched:
        labelled = sum(amount.events for amount in matched.values())
        ways = ", ".join(f"{amount.events:,} by {match}" for match, amount in matched.items())
        yield f"Graph replays: {labelled:,} of {total:,} events labelled ({ways})."
    remedies = dict(UNMATCHED.values())
    for reason, amount in unmatched.items():
        yield (
            f"Left at their launch, {reason}: {amount.events:,} of {total:,} graph events, "
            f"{_full(amount.ns)}. To label them, {remedies[reason]}."
        )


def _step_note(summary: Summary, explain_share: bool) -> str:
    # A profiler that stops leaves a last step with nothing in it.
    steps = [step for step in summary.steps if step.gpu_period_ns is not None] or summary.steps
    note = f"Steps: {len(summary.steps):,}, median {_full(median_low(step.ns for step in steps))}"
    if steps[0].gpu_period_ns is not None:
        cpu, period = (
            median_low(step.cpu_ns for step in steps),
            median_low(s.gpu_period_ns or 0 for s in steps),
        )
        note += f" (CPU {_full(cpu)}, GPU period {_full(period)})"
    if len(steps) < len(summary.steps):
        note += f" over the {len(steps):,} with GPU work"
    measure = "GPU busy" if summary.gpu.events else "CPU"
    return f"{note}." + f' "step" is {measure} time as a share of step time.' * explain_share


def _full(ns: int | None) -> str:
    return "-" if ns is None else format_duration(ns)


def _brief(ns: int | None) -> str:
    """Three digits, so that five times and a name fit in 80 columns."""
    if ns is None:
        return "-"
    for unit, size in (("ns", 1), ("us", 1e3), ("ms", 1e6), ("s", 1e9)):
        if ns < 999.5 * size:
            return f"{ns / size:.3g}{unit}"
    return f"{ns / 1e9:.0f}s"


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<.1%" if 0 < share < 0.05 else f"{share:.{0 if share >= 9.95 else 1}f}%"
