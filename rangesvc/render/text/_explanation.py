"""An explanation as text for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rangesvc.render import plural
from rangesvc.render.text._cells import percent_cell, time_cell
from rangesvc.render.text._columns import Line, lay_out, paragraph
from rangesvc.trace.explain import CAVEATS, MEANINGS, Explanation, Place, fold


def print_explanation(explanation: Explanation) -> None:
    print(paragraph(explanation.headline))
    if explanation.budget:
        print("", *lay_out(list(budget_lines(explanation))), sep="\n")
    for number, finding in enumerate((each for each in explanation.findings if each.kind not in CAVEATS), 1):
        print("", paragraph(f"{number}. {finding.text}", indent=3), sep="\n")
    if notes := [paragraph(f"Note: {each.text}") for each in explanation.findings if each.kind in CAVEATS]:
        print("", *notes, sep="\n")


def print_headline(explanation: Explanation) -> None:
    print("", paragraph(explanation.headline), sep="\n")


def budget_lines(explanation: Explanation) -> Iterator[Line]:
    def cells(ns: int) -> list[str]:
        return [time_cell(ns // explanation.periods), percent_cell(100 * ns / explanation.period_ns)]

    yield Line(0, _title(explanation), ["time", "share"])
    kinds: Counter[str] = Counter()
    for entry in explanation.budget:
        kinds[entry.kind] += entry.ns
    places = fold(explanation.budget, explanation.period_ns)
    for kind, meaning in MEANINGS.items():
        if kinds[kind]:
            yield Line(0, f"{kind}: {meaning}", cells(kinds[kind]))
        for place in places:
            if place.kind == kind != "unknown":
                name, note = place_label(place, explanation)
                yield Line(1, name, cells(place.ns), note)


def _title(explanation: Explanation) -> str:
    if explanation.steps == explanation.periods:
        ranks = f" on {explanation.ranks:,} ranks" if explanation.ranks > 1 else ""
        return f"mean of {plural(explanation.steps, 'step')}{ranks}" if explanation.steps > 1 else "the step"
    return f"mean of {explanation.periods:,} periods" if explanation.periods > 1 else "the whole trace"


def place_label(place: Place, explanation: Explanation) -> tuple[str, str]:
    if place.path:
        return "/".join(place.path), " (the rest)" if place.is_rest else ""
    if place.children:
        return "(other ranges)" if place.is_rest else "(across the ranges)", ""
    return "(between steps or in no range)" if explanation.between_ns else "(in no range)", ""
