"""The methods of what `nvtx.get_domain` returns, with a tool and without."""

from __future__ import annotations

from functools import cache, wraps
from typing import Any

import nvtx.nvtx
from nvtx._lib import lib

from rangesvc._core import Scope, heard_scope, mark_heard, pop_heard, push_heard
from rangesvc._nvtx.domain import Domain
from rangesvc._nvtx.listening._relay import ORIGIN, package_domain
from rangesvc._runtime import NumberedRanges

_started = NumberedRanges()


class _DomainWithoutTool(Domain, lib.DummyDomain):  # type: ignore[misc]
    """The package has one dummy for every name, which forgets all that it is told."""

    def __reduce__(self) -> tuple[object, ...]:
        return nvtx.get_domain, (self.name,)

    def _scope(self, attributes: Any, fields: dict[str, Any]) -> Scope:
        return heard_scope(ORIGIN, *self._arguments(attributes, fields))

    def get_event_attributes(self, *args: Any, **kwargs: Any) -> Any:
        lib.dummy_domain.get_event_attributes(*args, **kwargs)  # a compiled graph breaks here, as it did
        return super().get_event_attributes(*args, **kwargs)

    def set_event_attributes(self, attributes: Any, **fields: Any) -> None:
        if attributes is not None:  # the dummy gave None, before listening began
            super().set_event_attributes(attributes, **fields)

    def mark(self, attributes: Any = None, **fields: Any) -> None:
        mark_heard(self._scope(attributes, fields))

    def push_range(self, attributes: Any = None, **fields: Any) -> None:
        push_heard(self._scope(attributes, fields))

    def pop_range(self) -> None:
        pop_heard(self.name)

    def start_range(self, attributes: Any = None, **fields: Any) -> int:
        return _started.start(self._scope(attributes, fields))

    def end_range(self, range_id: int) -> None:
        _started.end(range_id)

    def get_counter(self, *args: Any, **kwargs: Any) -> Any:
        return lib.dummy_domain.get_counter(*args, **kwargs)

    def get_timestamp(self) -> int:
        return 0


@cache
def domain_for(name: str | None) -> Any:
    domain = package_domain(name)
    return _DomainWithoutTool(name) if domain is lib.dummy_domain else domain


def _scope_of(domain: Any, attributes: Any, fields: dict[str, Any]) -> Scope:
    """Call this after the package, which applies `fields` to `attributes`."""
    if attributes is None:
        attributes = domain.get_event_attributes(**fields)
    message = None if attributes.message is None else attributes.message.string
    category = attributes.category or None
    if category is not None:
        category = next(
            (name for name, number in list(domain.categories.items()) if number == category), category
        )
    return heard_scope(ORIGIN, message, attributes.color, domain.name, category, attributes.payload)


def install() -> None:
    plain = dict(vars(lib.Domain))

    def mark(self: Any, attributes: Any = None, **fields: Any) -> None:
        plain["mark"](self, attributes, **fields)
        mark_heard(_scope_of(self, attributes, fields))

    def push_range(self: Any, attributes: Any = None, **fields: Any) -> None:
        plain["push_range"](self, attributes, **fields)
        push_heard(_scope_of(self, attributes, fields))

    def pop_range(self: Any) -> None:
        pop_heard(self.name)
        plain["pop_range"](self)

    def start_range(self: Any, attributes: Any = None, **fields: Any) -> int:
        tools_id = plain["start_range"](self, attributes, **fields)
        return _started.start(_scope_of(self, attributes, fields), tools_id)

    def end_range(self: Any, range_id: int) -> None:
        plain["end_range"](self, _started.end(range_id))

    methods: list[Any] = [mark, push_range, pop_range, start_range, end_range]
    for method in methods:
        setattr(lib.Domain, method.__name__, wraps(plain[method.__name__])(method))
    # Only the wrappers of functions that were decorated earlier, under a tool, still call these.
    nvtx.nvtx.libnvtx_push_range = lambda attributes, handle: _domain_of(handle).push_range(attributes)
    nvtx.nvtx.libnvtx_pop_range = lambda handle: _domain_of(handle).pop_range()


def _domain_of(handle: Any) -> Any:
    return package_domain(handle.name or None)
