"""The recorder: Chrome trace JSON for Perfetto, with no vendor's tool."""

from __future__ import annotations

import json
import math
import numbers
from json.encoder import encode_basestring as _quote
from typing import Any

from rangesvc._runtime import NUMBER_PLACEHOLDER, Activity, ActivityAnnotator

from . import _recording

DEFAULT_OUTPUT = "rangesvc.{pid}.json"
_MAX_ARGS_BYTES = 64 * 1024

# Perfetto shows \u escapes literally, so text is written as UTF-8.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class TraceAnnotator(ActivityAnnotator):
    """Streams to a file. The core calls `recorder` directly, with the bytes that `prepare` returns."""

    name = "trace"
    _outlasts_exit = True

    def __init__(self, output: str | None = None) -> None:
        self._recording = _recording.acquire(output or DEFAULT_OUTPUT, self)
        self.recorder = self._recording.recorder
        self.path = self._recording.path

    def prepare(self, activity: Activity) -> tuple[bytes]:
        """Lay the activity out as `_core/ring.h` describes."""
        domain = _quote(activity.domain) if activity.domain else '"range"'
        text = f"{_quote(activity.name)}\0{domain}\0".encode()
        args = _args(activity)
        return (text + _members_that_fit(args) if args else text,)

    def _template(self, activity: Activity) -> tuple[bytes, ...]:
        """The text after the name, cut wherever the number goes."""
        (text,) = self.prepare(activity)
        rest = text[text.index(b"\0") :]
        if activity.payload is NUMBER_PLACEHOLDER:
            return tuple(rest.split(b"%d" % NUMBER_PLACEHOLDER))
        return (rest,)

    def start(self, text: bytes, /) -> int:
        return self.recorder.start(text)

    def end(self, text: bytes, handle: int, /) -> None:
        self.recorder.end(handle)

    def mark(self, text: bytes, /) -> None:
        self.recorder.mark(text)

    def counter(self, name: str, value: float, /) -> None:
        number = _plain(value)
        if not isinstance(number, str):  # a track cannot show NaN or infinity
            self.recorder.counter(f'{_quote(name)}\0"counter"\0"value":{number}'.encode())

    def close(self) -> None:
        _recording.release(self._recording, self)


Annotator = TraceAnnotator


def _args(activity: Activity) -> dict[str, Any]:
    args: dict[str, Any] = {}
    if activity.args and "parent" in activity.args:
        args["parent"] = None  # first, where the writer looks for it
    if activity.color is not None:
        args["color"] = f"#{activity.color & 0xFFFFFF:06x}"
    if activity.category is not None:
        args["category"] = activity.category
    if activity.payload is not None:
        args["payload"] = _payload(activity.payload)
    if activity.args:
        args.update(activity.args)
    return args


def _payload(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return _plain(value)


def _plain(value: object) -> int | float | str:
    """A number or text. Other objects give their type alone: printing a tensor would wait for the GPU."""
    if isinstance(value, (int, numbers.Integral)):
        return int(value)
    if isinstance(value, (float, numbers.Real)):
        return float(value) if math.isfinite(value) else str(float(value))
    return value if isinstance(value, str) else f"<{type(value).__name__}>"


def _members(args: dict[str, Any]) -> bytes:
    return _to_json(args)[1:-1].encode(errors="replace")


def _members_that_fit(args: dict[str, Any]) -> bytes:
    members = _members(args)
    if len(members) <= _MAX_ARGS_BYTES:
        return members
    kept, room = [], _MAX_ARGS_BYTES
    for key, value in args.items():
        member = _members({key: value})
        if len(member) < room:
            kept.append(member)
            room -= len(member) + 1
    return b",".join([*kept, _members({"args_omitted": len(args) - len(kept)})])
