"""Makes a replacement answer questions about itself as the built-in original would."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def _original_of(kind: type) -> Any:
    """None for a program's own subclass."""
    return vars(kind).get("_original")


class StandInType(type):
    """Equal to the original class, whose instances and subclasses count as its own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(instance, _original_of(cls) or ())

    def __subclasscheck__(cls, subclass: type) -> bool:
        return super().__subclasscheck__(subclass) or issubclass(subclass, _original_of(cls) or ())

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is (_original_of(cls) or cls)

    def __hash__(cls) -> int:
        return type.__hash__(_original_of(cls) or cls)


def stands_in_for(original: type) -> Callable[[Class], Class]:
    def rename(kind: Class) -> Class:
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(kind, name, getattr(original, name))
        kind._original = original  # type: ignore[attr-defined]
        return kind

    return rename


class StandInFunction:
    """Not a function, because a class that holds a built-in one does not bind it."""

    __wrapped__: Any

    def __init__(self, original: Any, replacement: Callable[..., object]) -> None:
        update_wrapper(self, original)
        self._replacement = replacement

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._replacement(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (_Module(self.__wrapped__.__module__), self.__wrapped__.__name__)

    def __copy__(self, memo: object = None) -> StandInFunction:
        return self

    __deepcopy__ = __copy__


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[object, ...]:
        return __import__, (self._name,)
