"""The shell of every page: one file that holds its style, its data, its scripts and Plotly."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

from plotly.offline import get_plotlyjs

MOST_TABLE_ROWS = 100


class Section(NamedTuple):
    id: str
    heading: str
    html: str


def render_page(title: str, body: Sequence[Section], data: object, scripts: Sequence[str]) -> bytes:
    """`scripts` name files of this package. They run after page.js, and read `data` as `page.data`."""
    code = [get_plotlyjs(), *map(asset, ("page.js", *scripts))]
    page = Template(asset("page.html")).substitute(
        title=escape(title),
        style=asset("page.css"),
        links="".join(f'<a href="#{section.id}">{escape(section.heading)}</a>' for section in body),
        body="\n".join(map(_section, body)),
        # With no "<", no name can end the element or open a comment in it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        scripts="\n".join(f"<script>{script}</script>" for script in code),
    )
    return page.encode(errors="backslashreplace")


def asset(name: str) -> str:
    return files("rangesvc.render.html").joinpath(name).read_text(encoding="utf-8")


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def percent(part: int, whole: int) -> str:
    share = 100 * part / max(whole, 1)
    if 99.9 < share < 100:
        return "over 99.9%"
    return "under 0.1%" if 0 < share < 0.1 else f"{share:.1f}%"


def plot(element_id: str, description: str) -> str:
    """The place for `page.draw`. The description is for screen readers."""
    return f'<div id="{element_id}" class="plot" role="img" aria-label="{escape(description)}"></div>'


def table(caption: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of text, or nothing if it has no rows."""
    if not rows:
        return ""
    if len(rows) > MOST_TABLE_ROWS:
        caption += f" (the first {MOST_TABLE_ROWS} of {len(rows):,})"
    body = "".join(_row("td", row) for row in rows[:MOST_TABLE_ROWS])
    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    return f'<table class="prose">{title}<thead>{_row("th", headings)}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _section(section: Section) -> str:
    return f'<section id="{section.id}"><h2>{escape(section.heading)}</h2>\n{section.html}</section>'
