"""The tree of ranges that `rangesvc run` prints."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import msgspec
import numpy
from isal import igzip, isal_zlib
from rich.table import Table

from rangesvc.cli._console import format_duration, make_console, printable, tell

_MOST_ROWS = 200
_LONGEST_NAME = 120
_BAD_GZIP = cast("type[Exception]", isal_zlib.error)  # its stub declares an instance


class _Event(msgspec.Struct, gc=False):
    ph: str
    name: str = ""
    cat: str = ""
    pid: int = 0
    tid: int = 0
    ts: float = 0
    dur: float = 0
    id: int | str | None = None
    parent_id: int | str | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")
    continued: bool = False
    discarded: bool = False
    unfinished: bool = False


class _Range(msgspec.Struct, gc=False):
    name: str
    start: int
    end: int
    continued: bool
    open: bool = False
    discarded: bool = False
    nests: bool = True
    parent_name: object = None
    parent_id: object = None
    parent: _Range | None = None
    node: _Node | None = None
    covered_until: int = 0  # by its children so far


@dataclass(slots=True)
class _Node:
    children: dict[str, _Node] = field(default_factory=lambda: defaultdict(_Node))
    durations: array[int] = field(default_factory=lambda: array("q"))
    count: int = 0
    open: int = 0
    total: int = 0
    in_children: int = 0
    split: bool = False


def _events(path: str) -> Iterator[_Event]:
    """A recording has one event on a line. A kill may have cut the last one short."""
    decode = msgspec.json.Decoder(_Event).decode
    with igzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as lines:  # type: ignore[no-untyped-call]
        for line in lines:
            if text := line.strip(b"[], \r\n"):
                yield decode(text)


def _read(path: str) -> list[tuple[int, _Range]]:
    """Every range with its thread. One that never ended lasts until the last event."""
    ranges, latest = [], 0
    stacks: dict[int, list[_Range]] = defaultdict(list)
    started: dict[object, _Range] = {}
    try:
        for event in _events(path):
            start = round(event.ts * 1000)
            end = start + round(event.dur * 1000)
            latest = max(latest, end)
            if event.cat == "rangesvc.flow":
                continue
            if event.ph in ("X", "B", "b"):
                new = _Range(event.name, start, end, event.continued, event.ph != "X", event.discarded)
                ranges.append((event.tid, new))
                if event.ph == "B":
                    stacks[event.tid].append(new)
                elif event.ph == "b":
                    new.nests, new.parent_id = False, event.parent_id
                    new.parent_name = msgspec.json.decode(event.args).get("parent")
                    started[event.id] = new
            elif event.ph in ("E", "e"):
                stack = stacks[event.tid]
                if ended := started.get(event.id) if event.ph == "e" else stack and stack.pop():
                    ended.end, ended.open, ended.discarded = end, event.unfinished, event.discarded
    except (OSError, EOFError, _BAD_GZIP, msgspec.DecodeError) as error:
        tell(f"{path}: the tree has only what could be read ({error})")
    for _, item in ranges:
        item.parent = started.get(item.parent_id)
        if item.open and item.end == item.start:
            item.end = latest
    return [entry for entry in ranges if not entry[1].discarded]


def _add_recording(root: _Node, path: str) -> None:
    stacks: dict[int, list[_Range]] = defaultdict(list)
    for thread, item in sorted(_read(path), key=lambda entry: (entry[1].start, -entry[1].end)):
        stack = stacks[thread]
        while stack and stack[-1].end <= item.start and stack[-1].end < item.end:
            stack.pop()
        if item.nests:
            item.parent = stack[-1] if stack else None
            stack.append(item)
        elif item.parent is None and item.parent_name is not None:
            item.parent = next((outer for outer in reversed(stack) if outer.name == item.parent_name), None)
        _add_range(root, item)


def _add_range(root: _Node, item: _Range) -> None:
    parent = item.parent
    if parent and parent.node:
        # Children can overlap each other and outlive their parent: count each moment of it once.
        start, end = max(item.start, parent.covered_until), min(item.end, parent.end)
        parent.node.in_children += max(end - start, 0)
        parent.covered_until = max(parent.covered_until, end)
        root = parent.node
    node = item.node = root.children[item.name]
    node.total += item.end - item.start
    node.count += not item.continued
    node.open += item.open
    node.split |= item.continued
    if not item.open:
        node.durations.append(item.end - item.start)


def _rows(root: _Node) -> Iterator[list[str]]:
    pending = [(0, name, node) for name, node in reversed(root.children.items())]
    while pending:
        depth, name, node = pending.pop()
        pending += [(depth + 1, *child) for child in reversed(node.children.items())]
        label = printable(name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "...")
        label = "  " * depth + label + (f" ({node.open} still open)" if node.open else "")
        percentiles = ["-", "-"]
        if node.durations and not node.split:  # the length of a part says nothing of the whole
            percentiles = [format_duration(ns) for ns in numpy.percentile(node.durations, [50, 99])]
        times = format_duration(node.total), format_duration(node.total - node.in_children)
        yield [label, f"{node.count:,}", *times, *percentiles]


def print_tree(paths: Sequence[str]) -> bool:
    """Print one tree for all the recordings. Return False if they hold no range."""
    root = _Node()
    for path in paths:
        _add_recording(root, path)
    if not root.children:
        return False
    table = Table(box=None, pad_edge=False)
    table.add_column("range", overflow="fold")
    for heading in ("count", "total", "self", "p50", "p99"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in _rows(root):
        if table.row_count == _MOST_ROWS:
            table.add_row(f"(only the first {_MOST_ROWS} rows are shown)")
            break
        table.add_row(*row)
    make_console().print(table)
    return True
