"""What `rangesvc explain` prints, with its budget drawn as a stacked bar. It needs no script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from html import escape

from rangesvc.render import format_duration
from rangesvc.render.html._page import Section, asset, note, percent
from rangesvc.render.text import budget_lines, place_label
from rangesvc.trace.explain import CAVEATS, MEANINGS, Explanation, Place, fold

_ALERTS = ("straggler", "hang")


def explanation_section(explanation: Explanation) -> Section:
    findings = "".join(
        f'<li class="{"alert" if each.kind in _ALERTS else ""}">{escape(each.text)}</li>'
        for each in explanation.findings
        if each.kind not in CAVEATS
    )
    notes = "".join(note(f"Note: {each.text}") for each in explanation.findings if each.kind in CAVEATS)
    bar, table = (_bar(explanation), _table(explanation)) if explanation.budget else ("", "")
    html = (
        f"<style>{asset('explanation.css')}</style>"
        f'<p id="headline">{escape(explanation.headline)}</p>{bar}'
        f'<div id="beside"><div><ol class="findings">{findings}</ol>{notes}</div>{table}</div>'
    )
    return Section("findings", "Where the time goes", html)


def _bar(explanation: Explanation) -> str:
    """A block for each kind, with the places that hold its time below it."""
    kinds: Counter[str] = Counter()
    for entry in explanation.budget:
        kinds[entry.kind] += entry.ns
    places = fold(explanation.budget, explanation.period_ns)
    blocks = []
    for kind in filter(kinds.__getitem__, MEANINGS):
        own = [place for place in places if place.kind == kind != "unknown"]
        parts = "".join(_place_parts(own, kinds[kind], explanation))
        blocks.append(
            f'<div style="width: {100 * kinds[kind] / explanation.period_ns:.3f}%">'
            f"{_part(f'kind {kind}', kind, kind, kinds[kind], kinds[kind], explanation)}"
            f'<div class="places">{parts}</div></div>'
        )
    description = "The budget as a stacked bar. The table below has the same figures."
    return f'<div id="budget" role="img" aria-label="{description}">{"".join(blocks)}</div>'


def _place_parts(places: list[Place], kind_ns: int, explanation: Explanation) -> Iterator[str]:
    for place in places:
        name, remark = place_label(place, explanation)
        short = place.path[-1] if place.path else name
        yield _part("place", short + remark, name + remark, place.ns, kind_ns, explanation)


def _part(style: str, label: str, title: str, ns: int, row_ns: int, explanation: Explanation) -> str:
    share = percent(ns, explanation.period_ns)
    tooltip = f"{title}: {format_duration(ns // explanation.periods)}, {share}"
    return (
        f'<div class="{style}" style="width: {100 * ns / row_ns:.3f}%" title="{escape(tooltip)}">'
        f"<span>{escape(label)}</span></div>"
    )


def _table(explanation: Explanation) -> str:
    """The terminal's own lines. It is the bar's legend too."""
    heading, *lines = budget_lines(explanation)
    rows = []
    for line in lines:
        kind = line.name.partition(":")[0]
        swatch = f'<span class="swatch {kind}"></span>' if not line.depth and kind in MEANINGS else ""
        cells = "".join(f"<td>{escape(cell)}</td>" for cell in line.cells)
        name = escape(line.name + line.note)
        rows.append(f'<tr class="{"inner" if line.depth else ""}"><td>{swatch}{name}</td>{cells}</tr>')
    headings = "".join(f"<th>{escape(text)}</th>" for text in (heading.name, *heading.cells))
    return (
        f'<table id="budget-table"><thead><tr>{headings}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    )
