"""Edits a JSON object's bytes, and leaves every other byte as it was."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\],:]', re.DOTALL)


class _Member(NamedTuple):
    name: str
    start: int  # just after the `{` or `,` before it
    value_start: int
    end: int  # just after its value


def _members(text: bytes) -> Iterator[_Member]:
    depth = start = colon = 0
    for token in _TOKEN.finditer(text):
        mark, at = token[0], token.start()
        if depth == 1 and mark == b":":
            colon = at
        elif depth == 1 and mark in (b",", b"}") and colon > start:
            value = text[colon + 1 : at]
            name = json.loads(text[start:colon].decode(errors="replace"))
            yield _Member(name, start, at - len(value.lstrip()), colon + 1 + len(value.rstrip()))
            start = at + 1
        if mark in (b"{", b"["):
            depth += 1
            start = at + 1 if depth == 1 else start
        elif mark in (b"}", b"]"):
            depth -= 1


def append_members(text: bytes, members: bytes) -> bytes:
    """Add `"name":value,...` after the last member. `remove_members` undoes it exactly."""
    if not members:
        return text
    front = text[:-1].rstrip()
    return b"".join((front, b"," if len(front) > 1 else b"", members, text[len(front) :]))


def remove_members(text: bytes, names: Container[str]) -> bytes:
    members = list(_members(text))
    if not members:
        return text
    kept = [text[member.start : member.end] for member in members if member.name not in names]
    return b"{" + b",".join(kept) + text[members[-1].end :]


def get_value(text: bytes, name: str) -> bytes | None:
    member = _find(text, name)
    return text[member.value_start : member.end] if member else None


def set_value(text: bytes, name: str, value: bytes) -> bytes:
    member = _find(text, name)
    if member is None:
        return append_members(text, b"%b:%b" % (json.dumps(name).encode(), value))
    return text[: member.value_start] + value + text[member.end :]


def replace_value(text: bytes, name: str, old: bytes, new: bytes) -> bytes:
    """As `set_value`, but quick, for a caller that knows the old value's bytes."""
    if old and text.count(old) == 1:
        return text.replace(old, new)
    return set_value(text, name, new)


def _find(text: bytes, name: str) -> _Member | None:
    """Of members with one name, the last counts."""
    return {member.name: member for member in _members(text)}.get(name)
