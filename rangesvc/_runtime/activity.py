"""Turns whatever the user passed into an `Activity` that every tool can take."""

from __future__ import annotations

import sys

from rangesvc._runtime.annotator import Activity
from rangesvc._util import raise_if_interruption, warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rangesvc._core import Scope

MAX_TEXT_BYTES = 1024
MAX_ARG_VALUES = 256
_MAX_ARG_DEPTH = 8
_ELLIPSIS = "…"
_INFINITY = float("inf")
AMBER = 0xFFBF00
#: Stands in a template for the number that the core fills in. No program is likely to use it.
NUMBER_PLACEHOLDER = -7_305_918_264_037_159_483

# The names and values that the nvtx package knows, and a few more.
_COLORS = {
    "green": 0x008000,
    "blue": 0x0000FF,
    "yellow": 0xFFFF00,
    "purple": 0x800080,
    "rapids": 0x7400FF,
    "cyan": 0x00FFFF,
    "red": 0xFF0000,
    "white": 0xFFFFFF,
    "darkgreen": 0x006400,
    "orange": 0xFFA500,
    "amber": AMBER,
    "black": 0x000000,
    "brown": 0xA52A2A,
    "gray": 0x808080,
    "grey": 0x808080,
    "magenta": 0xFF00FF,
    "pink": 0xFFC0CB,
}


class NamedCategory(int):
    """What `Domain.get_category_id` returns. Backends get the name, and number it themselves."""

    name: str

    @classmethod
    def of(cls, name: str, number: int) -> NamedCategory:
        category = cls(number)
        category.name = name
        return category


def clean_text(value: object) -> str:
    """Valid UTF-8 with no NUL, cut to `MAX_TEXT_BYTES`."""
    if type(value) is str:
        if len(value) <= MAX_TEXT_BYTES and value.isascii() and "\0" not in value:
            return value
        text = value
    else:
        text = _as_text(value)
    data = text[: MAX_TEXT_BYTES + 1].replace("\0", "\\x00").encode("utf-8", "backslashreplace")
    if len(data) <= MAX_TEXT_BYTES:
        return data.decode()
    return data[: MAX_TEXT_BYTES - len(_ELLIPSIS.encode())].decode("utf-8", "ignore") + _ELLIPSIS


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    try:
        if hasattr(value, "shape") and hasattr(value, "dtype") and not _is_numpy_scalar(value):
            return f"{type(value).__name__}{list(value.shape)}"  # printing a tensor would wait for the GPU
        return str(value)
    except Exception as error:
        raise_if_interruption(error)
        return f"<{type(value).__name__}>"


def _is_numpy_scalar(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))


def name_of(scope: Scope) -> str:
    return "(unnamed)" if scope.message is None else clean_text(scope.message)


def _color(color: Any) -> int | None:
    if isinstance(color, int):
        return color & 0xFFFFFFFF
    if isinstance(color, str) and color.lower() in _COLORS:
        return _COLORS[color.lower()]
    try:
        if isinstance(color, str) and color.startswith("#") and len(color) == len("#rrggbb"):
            return int(color[1:], 16) & 0xFFFFFF
        from importlib import import_module

        return int(import_module("matplotlib.colors").to_hex(color)[1:], 16)  # as the nvtx package does
    except (ImportError, ValueError, TypeError) as error:
        raise_if_interruption(error)
        warn_once(
            "color", f"unknown color {color!r}: use an integer, '#rrggbb' or one of {', '.join(_COLORS)}"
        )
        return None


def _plain(value: Any, budget: list[int], depth: int) -> Any:
    """`value` as strict JSON can hold it. `budget` counts down the values that may still be kept."""
    budget[0] -= 1
    if _is_numpy_scalar(value):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() <= 64 else clean_text(value)
    if isinstance(value, float):
        return float(value) if abs(value) < _INFINITY else str(value)
    if not isinstance(value, (dict, list, tuple)):
        return clean_text(value)
    if depth == _MAX_ARG_DEPTH:
        return _ELLIPSIS
    kept = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if budget[0] <= 0:
            break
        kept[clean_text(key)] = _plain(item, budget, depth + 1)
    if len(kept) < len(value):
        kept[_ELLIPSIS] = _ELLIPSIS
    return kept if isinstance(value, dict) else list(kept.values())


def activity_of(scope: Scope) -> Activity:
    domain, color, category, args = scope.domain, scope.color, scope.category, scope.args
    if type(category) is NamedCategory:
        category = category.name
    return Activity(
        name_of(scope),
        None if domain is None else clean_text(domain),
        None if color is None else _color(color),
        category if category is None or isinstance(category, int) else clean_text(category),
        scope.payload,
        _plain(args, [MAX_ARG_VALUES + 1], 0) if args else None,
    )
