"""Passes one domain's calls to the NVTX tool, if there is one, and to us."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import nvtx.nvtx
from nvtx._lib import lib

from rangesvc._core import (
    Span,
    end_heard,
    heard_scope,
    in_compiled_function,
    mark_heard,
    pop_heard,
    push_heard,
    start_heard,
)
from rangesvc._runtime import register_origin

ORIGIN = register_origin("nvtx", heard_by=("nvtx",))
_RECENT_NAMES = 2048

#: The package's own cache of domains. In older releases, that is `get_domain` itself.
package_domain = getattr(nvtx.nvtx, "_get_domain_cached", nvtx.get_domain)


# By the identity of the tuple that the caller holds, since a tool need not give each range its own id.
_started_under_tool: dict[int, tuple[Any, Span | None]] = {}


class Started:
    """What `start_range` returns with no tool, in place of None. A copy of it is None."""

    __slots__ = ("span",)
    span: Span | None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Relay:
    def __init__(self, name: str | None) -> None:
        self.name = name
        self.domain = package_domain(name)
        self.has_tool = self.domain is not lib.dummy_domain
        #: The package makes these afresh for each range, which costs more than all that listening adds.
        self.shared_attributes = lru_cache(_RECENT_NAMES)(self.domain.get_event_attributes)

    def _attributes(self, message: Any, color: Any, category: Any, payload: Any) -> Any:
        if payload is None:
            return self.shared_attributes(message, color, category)
        return self.domain.get_event_attributes(message, color, category, payload)

    def mark(self, message: Any, color: Any, category: Any, payload: Any) -> None:
        if self.has_tool:
            lib.mark(self._attributes(message, color, category, payload), self.domain.handle)
        mark_heard(heard_scope(ORIGIN, message, color, self.name, category, payload))

    def push(self, message: Any, color: Any, category: Any, payload: Any) -> None:
        if self.has_tool:
            lib.push_range(self._attributes(message, color, category, payload), self.domain.handle)
        push_heard(heard_scope(ORIGIN, message, color, self.name, category, payload))

    def pop(self) -> None:
        pop_heard(self.name)
        if self.has_tool:
            lib.pop_range(self.domain.handle)

    def start(self, message: Any, color: Any, category: Any, payload: Any) -> Any:
        scope = heard_scope(ORIGIN, message, color, self.name, category, payload)
        if self.has_tool:
            range_id = lib.start_range(
                self._attributes(message, color, category, payload), self.domain.handle
            )
            _started_under_tool[id(range_id)] = range_id, start_heard(scope)
            return range_id
        if in_compiled_function():  # the compiler traces through `end_range(None)`
            return None
        started = Started()
        started.span = start_heard(scope)
        return started


@cache
def relay_for(name: str | None) -> Relay:
    return Relay(name)


def end(range_id: Any) -> None:
    if type(range_id) is Started:
        end_heard(range_id.span)
    elif range_id is not None:
        if entry := _started_under_tool.pop(id(range_id), None):
            end_heard(entry[1])
        lib.end_range(*range_id)
