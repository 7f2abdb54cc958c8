"""A comparison as a table for a terminal, or as Markdown for a pull request."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator

from rangesvc.render import format_duration, printable
from rangesvc.render.text._columns import Line, lay_out
from rangesvc.render.text._summary_table import short_kernel_name
from rangesvc.trace.diff import Change, Diff, KernelChange, Path, Side, paired

_MOST_KERNELS = 3
_MOST_LISTED = 20
_MOST_MARKDOWN_ROWS = 50
_LONGEST_MARKDOWN_NAME = 160
_UNPAIRED = {"added": "Only in AFTER", "removed": "Only in BEFORE"}


def table(diff: Diff) -> Iterator[str]:
    yield _title(diff)
    lines, own = [Line(0, "range", _headings(diff))], _own_changes(diff)
    previous: Path = ()
    for change in _counted(diff):
        path = change.path
        for depth in range(len(path) - 1):
            if path[: depth + 1] != previous[: depth + 1]:
                lines.append(Line(depth, path[depth]))
        lines.append(Line(len(path) - 1, path[-1], _cells(diff, change)))
        if path in own:
            for kernel in change.kernels[:_MOST_KERNELS]:
                lines.append(Line(len(path), f"* {short_kernel_name(kernel.name)}", _kernel_cells(kernel)))
        previous = path
    if len(lines) > 1:
        yield from ("", *lay_out(lines))
    yield from _footer(diff, printable, "  ")
    if diff.verdict:
        yield from ("", _verdict(diff))
        yield from (f"  {line}" for line in _regressions(diff, printable))


def markdown(diff: Diff) -> Iterator[str]:
    if diff.verdict:
        yield from (f"**{_verdict(diff)}**", "")
    if diff.verdict == "failed":
        yield from (*_cut([f"- {line}" for line in _regressions(diff, _code)], "- "), "")
    yield _title(diff)
    changes, own, headings = _counted(diff), _own_changes(diff), _headings(diff)
    changes.sort(key=lambda change: (not change.regression, change.status == "same", -abs(change.change_ns)))
    if changes:
        yield from ("", _row("range", headings), _row(":--", ["--:"] * len(headings)))
    for change in changes[:_MOST_MARKDOWN_ROWS]:
        yield _row(_code("/".join(change.path)), _cells(diff, change))
        if change.path in own:
            for kernel in change.kernels[:_MOST_KERNELS]:
                cells = _kernel_cells(kernel)
                name = f"&emsp;kernel {_code(short_kernel_name(kernel.name))}"
                yield _row(name, cells + [""] * (len(headings) - len(cells)))
    if len(changes) > _MOST_MARKDOWN_ROWS:
        yield from ("", f"Smaller changes that are not shown: {len(changes) - _MOST_MARKDOWN_ROWS:,}.")
    yield from _footer(diff, _code, "- ")
    for note in diff.notes:
        yield from ("", f"> {note}")


def regressions(diff: Diff) -> list[Change]:
    """Those that their children do not explain come first: they are the places to look."""
    own = _own_changes(diff)
    found = [change for change in diff.ranges if change.regression]
    return sorted(found, key=lambda change: (change.path not in own, -change.change_ns))


def _counted(diff: Diff) -> list[Change]:
    return [change for change in paired(diff) if change.counts]


def _own_changes(diff: Diff) -> set[Path]:
    """The changed ranges whose children account for less than four fifths of the change."""
    changed = [change for change in _counted(diff) if change.status != "same"]
    below: Counter[Path] = Counter()
    for change in changed:
        below[change.path[:-1]] += change.change_ns
    return {change.path for change in changed if below[change.path] / change.change_ns < 0.8}


def _title(diff: Diff) -> str:
    measure = "GPU" if diff.measure == "gpu_ns" else "CPU"
    where = ", on each range's slowest rank" * _has_ranks(diff)
    return f"{measure} time per {diff.per}{where}. Before: {_side(diff.before)}. After: {_side(diff.after)}."


def _side(side: Side) -> str:
    ranks = f"{side.ranks:,} ranks, " * (side.ranks > 1)
    if side.step_ns is None:
        return f"{ranks}no steps"
    return f"{ranks}{side.steps:,} step{'s' * (side.steps > 1)} of {format_duration(side.step_ns)}"


def _has_ranks(diff: Diff) -> bool:
    return diff.after.ranks > 1 or diff.before.ranks > 1


def _headings(diff: Diff) -> list[str]:
    return ["before", "after", "change", "noise", *["rank"] * _has_ranks(diff), "result"]


def _cells(diff: Diff, change: Change) -> list[str]:
    rank = "-" if change.after_rank is None else str(change.after_rank)
    result = "FAILED" if change.regression else change.status
    times = [_time(change.before_ns), _time(change.after_ns), _change(change), _noise(change)]
    return [*times, *[rank] * _has_ranks(diff), result]


def _kernel_cells(kernel: KernelChange) -> list[str]:
    before, after = kernel.before_ns, kernel.after_ns
    percent = f"{100 * (after - before) / before:+,.1f}%" if before and after is not None else ""
    return [_time(before), _time(after), percent]


def _time(ns: int | None) -> str:
    return "?" if ns is None else format_duration(ns)


def _change(change: Change) -> str:
    if change.change_percent is None:
        return f"+{format_duration(change.change_ns)}"
    return f"{change.change_percent:+,.1f}%"


def _noise(change: Change) -> str:
    if change.noise_ns is None or not change.before_ns:
        return _time(change.noise_ns)
    return f"{100 * change.noise_ns / change.before_ns:,.1f}%"


def _footer(diff: Diff, quote: Callable[[str], str], bullet: str) -> Iterator[str]:
    for status, heading in _UNPAIRED.items():
        found = sorted((c for c in diff.ranges if c.status == status), key=lambda c: -abs(c.change_ns))
        lines = [
            bullet + quote("/".join(c.path)) + f": {_time(abs(c.change_ns))}" * bool(c.change_ns)
            for c in found
        ]
        if lines:
            yield from ("", f"{heading}:", *_cut(lines, bullet))
    compared = paired(diff)
    moved = sum(change.path != change.before_path for change in compared)
    small = sum(not change.counts for change in compared)
    remarks = [f"Ranges paired by the endings of their paths: {moved:,}."] * bool(moved)
    remarks += [f"Ranges under {diff.min_share_percent:g}%, not shown or counted: {small:,}."] * bool(small)
    if remarks:
        yield from ("", *remarks)


def _cut(lines: list[str], bullet: str) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"{bullet}and {rest:,} more, which the JSON lists"] * (rest > 0)


def _verdict(diff: Diff) -> str:
    limit = f"slower by more than {diff.fail_over_percent:g}% and by more than"
    if diff.verdict == "failed":
        return f"Failed. These ranges are {limit} their noise:"
    if diff.verdict == "incomplete":
        unread = diff.before.failed or diff.after.failed
        cause = "some files could not be read" if unread else "some ranks have no step to compare"
        return f"No verdict: {cause if paired(diff) else 'nothing was compared'}."
    return f"Passed. No range is {limit} its noise. Ranges that count: {len(_counted(diff)):,}."


def _regressions(diff: Diff, quote: Callable[[str], str]) -> Iterator[str]:
    for change in regressions(diff):
        rank = f" on rank {change.after_rank}" * (diff.after.ranks > 1 and change.after_rank is not None)
        times = f"{_time(change.before_ns)} to {_time(change.after_ns)}"
        yield f"{quote('/'.join(change.path))}: {_change(change)}{rank} ({times}, noise {_noise(change)})"


def _row(first: str, cells: list[str]) -> str:
    return "| " + " | ".join([first.replace("|", "\\|"), *cells]) + " |"


def _code(text: str) -> str:
    """A code span, in which no markup, link or mention is live."""
    text = printable(text)
    if len(text) > _LONGEST_MARKDOWN_NAME:
        text = f"..{text[-_LONGEST_MARKDOWN_NAME:]}"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * (len(fence) > 1 or not text)
    return f"{fence}{pad}{text}{pad}{fence}"
