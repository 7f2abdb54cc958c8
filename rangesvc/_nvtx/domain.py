"""`Domain`: the range functions as methods, as the nvtx package has them."""

from __future__ import annotations

import os
import time
from functools import lru_cache
from itertools import count

from rangesvc import _core
from rangesvc._core import in_compiled_function
from rangesvc._nvtx.counters import Counter, counter_class
from rangesvc._runtime import NamedCategory, is_disabled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_RANGE = 0
_KEEP: Any = object()

_domains: dict[str | None, Domain] = {}
_started: dict[int, _core.Span] = {}
_range_ids = count(_NO_RANGE + 1)


def enabled() -> bool:
    """False if `RANGE_DISABLE`, `configure(disable=True)` or `NVTX_DISABLE` has turned ranges off."""
    return not is_disabled() and not os.environ.get("NVTX_DISABLE")


def get_domain(name: str | None = None) -> Domain:
    """The one `Domain` of that name."""
    if in_compiled_function():
        return Domain(name)  # the compiler would guard on the table, and recompile as it grows
    return _domains.get(name) or _domains.setdefault(name, Domain(name))


class RegisteredString:
    """Stands for its text. Each backend registers names by itself."""

    def __init__(self, string: str) -> None:
        self.string = string

    def __str__(self) -> str:
        return self.string


_recent_string = lru_cache(maxsize=2048)(RegisteredString)


class EventAttributes:
    """Describes ranges and marks. A change affects only those that begin later."""

    def __init__(self, domain: Domain, message: Any, color: Any, category: Any, payload: Any) -> None:
        self.domain = domain
        self.message = message
        self.color = color
        self.category = category
        self.payload = payload


class Domain:
    """A group of ranges, marks and counters, such as a library's.

    `mark`, `push_range` and `start_range` take attributes, the keywords of `get_event_attributes`, or both.
    Given both, they change the attributes for good.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._categories: dict[str, int] = {}
        self._counters: dict[tuple[object, ...], Counter] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return get_domain, (self.name,)

    def get_registered_string(self, string: str) -> RegisteredString:
        return RegisteredString(string) if in_compiled_function() else _recent_string(string)

    def get_category_id(self, name: str) -> int:
        """A number that stands for `name` wherever a category goes."""
        if in_compiled_function():
            return 0
        return self._categories.setdefault(name, NamedCategory.of(name, len(self._categories) + 1))

    def get_event_attributes(
        self,
        message: str | RegisteredString | None = None,
        color: str | int | None = None,
        category: str | int | None = None,
        payload: object = None,
    ) -> EventAttributes:
        if isinstance(message, str):
            message = self.get_registered_string(message)
        if isinstance(category, str):
            category = self.get_category_id(category)
        return EventAttributes(self, message, color, category, payload)

    def set_event_attributes(
        self,
        attributes: EventAttributes,
        *,
        message: str | RegisteredString | None = _KEEP,
        color: str | int | None = _KEEP,
        category: str | int | None = _KEEP,
        payload: object = _KEEP,
    ) -> None:
        if message is not _KEEP:
            attributes.message = self.get_registered_string(message) if isinstance(message, str) else message
        if color is not _KEEP:
            attributes.color = color
        if category is not _KEEP:
            attributes.category = self.get_category_id(category) if isinstance(category, str) else category
        if payload is not _KEEP:
            attributes.payload = payload

    def _arguments(self, attributes: EventAttributes | None, fields: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments of the core's functions, as the plain values that it can cache."""
        if attributes is None:
            attributes = self.get_event_attributes(**fields)
        elif fields:
            self.set_event_attributes(attributes, **fields)
        message, category = attributes.message, attributes.category
        if type(message) is RegisteredString:
            message = message.string
        if type(category) is NamedCategory:
            category = category.name
        return message, attributes.color, self.name, category, attributes.payload

    def mark(self, attributes: EventAttributes | None = None, **fields: Any) -> None:
        if not in_compiled_function():
            _core.mark(*self._arguments(attributes, fields))

    def push_range(self, attributes: EventAttributes | None = None, **fields: Any) -> None:
        if not in_compiled_function():
            _core.push_range(*self._arguments(attributes, fields))

    def pop_range(self) -> None:
        _core.pop_range(self.name)

    def start_range(self, attributes: EventAttributes | None = None, **fields: Any) -> int:
        if in_compiled_function():
            return _NO_RANGE
        range_id = next(_range_ids)
        _started[range_id] = _core.start_range(*self._arguments(attributes, fields))
        return range_id

    def end_range(self, range_id: int) -> None:
        if not in_compiled_function() and range_id != _NO_RANGE:
            unknown: Any = range_id  # the core reports a double end
            _core.end_range(_started.pop(range_id, unknown))

    def get_counter(
        self,
        name: str,
        dtype: Any,
        *,
        description: str | None = None,
        scope: str | None = None,
        semantics: Any = None,
        time_domain: Any = None,
    ) -> Counter:
        """`dtype` is `int`, `float` or a NumPy dtype. Each field of a structured one gets a track."""
        if in_compiled_function():
            return Counter(self, name, dtype, description, scope, semantics, time_domain)
        kind, dtype = counter_class(dtype)
        details = (name, dtype, description, scope, semantics, time_domain)
        return self._counters.get(details) or self._counters.setdefault(details, kind(self, *details))

    def get_timestamp(self) -> int:
        return 0 if in_compiled_function() else time.monotonic_ns()
