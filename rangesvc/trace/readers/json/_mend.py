"""Escapes what profilers write into JSON unescaped. Text here is bytes decoded as Latin-1."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec

EVENT_KEY = r'"(?:ph|cat|name|pid|tid|ts|dur|args|id)"\s*:'

_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)
_NAME_START = re.compile(r'"name"\s*:\s*"')
_NAME_END = re.compile(rf'"\s*,\s*{EVENT_KEY}')
_PHASE = re.compile(r'"ph"\s*:')
_TOKEN = re.compile(r'["{}\[\]:,]|-?\b(?:nan|inf|infinity)\b', re.IGNORECASE)
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)
_STRING_END = {
    "key": re.compile(r'"\s*:'),
    "{": re.compile(r'"\s*(?:,\s*"[^"]*"\s*:|\}\s*(?:[,}\]]|\Z))'),
    "[": re.compile(r'"\s*(?:,|\]\s*[,}\]])'),
}
_ESCAPED_OR_RAW = re.compile(
    r'(\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})"
    r'|["\\\x00-\x1f]'
)


def is_valid(data: bytes) -> bool:
    try:
        _VALIDATOR.decode(data)
    except msgspec.DecodeError:
        return False
    return is_utf8(data)


def is_beginning(data: bytes) -> bool:
    """Whether more text could make it valid."""
    try:
        _VALIDATOR.decode(data)
    except msgspec.DecodeError as error:
        return "truncated" in str(error) and is_utf8(data)
    return False


def is_utf8(data: bytes) -> bool:
    """msgspec checks the encoding only of the strings that it is asked for."""
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def mend(text: str) -> bytes | None:
    """One JSON object made valid, or None."""
    for attempt in _attempts(text):
        data = attempt.encode("latin-1").decode(errors="replace").encode()
        if is_valid(data):
            return data
    return None


def _attempts(text: str) -> Iterator[str]:
    yield text
    # A name may look like JSON itself, so first take it to run up to the event's next key.
    start = _NAME_START.search(text)
    end = start and _NAME_END.search(text, start.end())
    if start and end and not _PHASE.search(text, start.end(), end.start()):
        text = text[: start.end()] + _escape(text[start.end() : end.start()]) + text[end.start() :]
        yield text
    # With two phases, escaping would fold a broken event into the next.
    escaped = "".join(_escape_values(text))
    if len(_PHASE.findall(escaped)) == len(_PHASE.findall(text)) <= 1:
        yield escaped


def _escape(text: str) -> str:
    return _ESCAPED_OR_RAW.sub(lambda match: match[1] or msgspec.json.encode(match[0])[1:-1].decode(), text)


def _escape_values(text: str) -> Iterator[str]:
    """A quote ends its string only if what follows could follow a string there."""
    position, previous, brackets = 0, "", ["{"]
    while match := _TOKEN.search(text, position):
        yield text[position : match.start()]
        token, position = match[0], match.end()
        if token == '"':
            place = "key" if brackets[-1] == "{" and previous != ":" else brackets[-1]
            end = _string_end(text, position, _STRING_END[place])
            token, position = f'"{_escape(text[position:end])}"', end + 1
        elif token in "{[":
            brackets.append(token)
        elif token in "}]":
            brackets = brackets[:-1] or brackets
        elif token not in ":,":
            token = f'"{token}"'
        previous = token
        yield token
    yield text[position:]


def _string_end(text: str, start: int, ending: re.Pattern[str]) -> int:
    ends = (match.start() for match in _ESCAPE_OR_QUOTE.finditer(text, start))
    return next((end for end in ends if ending.match(text, end)), len(text))
