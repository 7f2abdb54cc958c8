"""The methods that a subclass of `annotate` inherits. `annotate(...)` itself runs none of them.

An instance holds a scope and is not one, so the core's caches never keep the user's attributes alive.
"""

from __future__ import annotations

from rangesvc._core import annotate, extend_annotate, in_compiled_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIELDS = ("message", "color", "domain", "category", "payload", "args", "named")


def _new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """Bare `@Subclass` decorates, unless the subclass has a signature of its own."""
    if cls is annotate:
        # A compiler that lacks our rules would trace `_init` for ever. It cannot trace this, and gives up.
        in_compiled_function()
    if len(args) == 1 and callable(args[0]) and cls.__init__ is _init:  # type: ignore[misc]
        return cls(**kwargs)(args[0])
    return object.__new__(cls)


def _init(
    self: Any,
    message: str | None = None,
    color: str | int | None = None,
    domain: str | None = None,
    category: str | int | None = None,
    payload: object = None,
    *,
    args: Any = None,
    backward: bool = False,
) -> None:
    self._range_scope = annotate(message, color, domain, category, payload, args=args, backward=backward)


# The compiler may trace one of a subclass's two methods and run the other, so both stay silent.
def _enter(self: Any) -> Any:
    if not in_compiled_function():
        self._range_scope.__enter__()
    return self


def _exit(self: Any, *exc_info: object, **named: object) -> None:
    if not in_compiled_function():
        self._range_scope.__exit__(None, None, None)


async def _aenter(self: Any) -> Any:
    await self._range_scope.__aenter__()
    return self


async def _aexit(self: Any, *exc_info: object, **named: object) -> None:
    await self._range_scope.__aexit__(None, None, None)


def _call(self: Any, func: Any) -> Any:
    return self._range_scope(func)


def _getattr(self: Any, name: str) -> Any:
    """The fields are no properties, so that a subclass can store its own attributes under their names."""
    if name not in _FIELDS:
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
    return getattr(self._range_scope, name)


_new.__wrapped__ = _init  # type: ignore[attr-defined]  # for `inspect.signature`
extend_annotate(
    {
        "__new__": staticmethod(_new),
        "__init__": _init,
        "__enter__": _enter,
        "__exit__": _exit,
        "__aenter__": _aenter,
        "__aexit__": _aexit,
        "__call__": _call,
        "__getattr__": _getattr,
    }
)
