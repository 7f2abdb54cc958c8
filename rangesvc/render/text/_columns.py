"""Lays out a tree with columns of figures. Rich's tables take seconds for 10,000 rows."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from rangesvc.render import printable

_GAP = 2
_NARROWEST_NAME = 16
_WIDEST_NAME = 120
_DEEPEST_INDENT = 20
_WIDEST_PROSE = 110


class Line(NamedTuple):
    depth: int
    name: str
    cells: Sequence[str] = ()
    #: Follows the name, and is never cut.
    note: str = ""
    #: Other names, from which this one must still differ when it is cut.
    unlike: Sequence[str] = ()


def screen_width() -> int:
    """The terminal's width or `COLUMNS`. A log or a pipe gets whole lines."""
    return shutil.get_terminal_size((80 if sys.stdout.isatty() else sys.maxsize, 0)).columns


def paragraph(text: str, indent: int = 2) -> str:
    """Wrapped to the screen, with every line but the first indented. An option or a path stays whole."""
    width = min(screen_width(), _WIDEST_PROSE)
    return textwrap.fill(
        printable(text), width, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )


def lay_out(lines: Sequence[Line]) -> Iterator[str]:
    """The first line is the heading. A name may run on into the empty cells that follow it."""
    widths = [
        _GAP + max(len(line.cells[column]) for line in lines if column < len(line.cells))
        for column in range(len(lines[0].cells))
    ]
    room = min(max(screen_width() - sum(widths), _NARROWEST_NAME), _WIDEST_NAME)
    deepest = min(room // 4, _DEEPEST_INDENT)
    labels = []
    for line in lines:
        figures = "".join(map(str.rjust, line.cells, widths))
        blank = next((column for column, cell in enumerate(line.cells) if cell), len(widths))
        spare = sum(widths[:blank])
        indent = "  " * line.depth if line.depth <= deepest else f"{'  ' * (deepest - 1)}{line.depth + 1}> "
        name = _shorten_name(line, room + spare - len(indent) - len(line.note))
        label = indent + name + line.note
        labels.append((label, cell_len(label) - spare, figures[spare:]))
    widest = max(width for _, width, _ in labels)
    for label, width, figures in labels:
        yield (label + " " * (widest - width) + figures).rstrip()


def _shorten_name(line: Line, width: int) -> str:
    name = printable(line.name)
    if (short := _shorten(name, width)) == name:
        return name
    twins = [other for other in map(printable, line.unlike) if _shorten(other, width) == short]
    if not set(twins) - {name}:
        return short
    # Keep the place where they differ, rather than the end that they share.
    head = set_cell_size(name, width // 2).rstrip()
    differs_at = len(commonprefix([name, *twins]))  # noqa: RUF071 (they are no paths)
    middle = set_cell_size(name[max(differs_at - width // 8, 0) :], max(width - width // 2 - 4, 3))
    return f"{head}..{middle.rstrip()}.."


def _shorten(text: str, width: int) -> str:
    """Cut the middle out: siblings' names tend to differ at one end or the other."""
    if cell_len(text) <= width:
        return text
    kept = max(width - 2, 3)
    tail = set_cell_size(text[::-1], kept // 2)[::-1]
    return f"{set_cell_size(text, kept - kept // 2).rstrip()}..{tail.lstrip()}"
