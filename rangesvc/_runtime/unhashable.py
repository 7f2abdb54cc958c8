"""The open ranges whose keys have no hash. Keys match by `==`, and can change while their range is open.

A key is found by the identity of its parts, or else by a fingerprint that equal keys mostly share. Only
a `stop` that both of those miss compares every key. There is no lock, since `==` runs the user's code:
whoever pops an entry from `_open` owns its range.
"""

from __future__ import annotations

import os
from collections import deque
from itertools import islice

from rangesvc._core import end_range
from rangesvc._util import raise_if_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from rangesvc._core import Span

_FEW = 16  # the most keys that a `start` compares
_PARTS, _DEPTH = 32, 5  # how much of a key goes into its fingerprint

_open: dict[object, tuple[object, int, Span]] = {}  # identity: key, fingerprint, range
_alike: dict[int, tuple[object, ...]] = {}  # fingerprint: a few identities


def swap(key: object, span: Span | None, stopping: bool) -> Span | None:
    """Take out the range of `key`, if one is open, and put `span` in."""
    identity = _identity(key)
    old = _take(identity)
    if old is not None and span is None:
        return old
    fingerprint = _fingerprint(key, _DEPTH)
    old = old or _take_equal(key, _alike.get(fingerprint, ()))
    if old is None and (stopping or len(_open) <= _FEW):
        old = _take_equal(key, _open.copy())
    if span is not None:
        entry = (key, fingerprint, span)
        while _open.setdefault(identity, entry) is not entry:  # another thread has just started it
            if old is not None:
                end_range(old)
            old = _take(identity)
        _alike[fingerprint] = (identity, *_alike.get(fingerprint, ())[: _FEW - 1])
    return old


def _take(identity: object) -> Span | None:
    entry = _open.pop(identity, None)
    if entry is None:
        return None
    _, fingerprint, span = entry
    if others := tuple(other for other in _alike.pop(fingerprint, ()) if other in _open):
        _alike[fingerprint] = others
    return span


def _take_equal(key: object, identities: Iterable[object]) -> Span | None:
    for identity in identities:
        entry = _open.get(identity)
        if entry is not None and _equal(entry[0], key) and (span := _take(identity)) is not None:
            return span
    return None


def _equal(first: object, second: object) -> bool:
    try:
        return bool(first == second)
    except Exception as error:  # arrays refuse: only the same object matches
        raise_if_interruption(error)
        return False


def _identity(key: object) -> object:
    """It stays the same as the key changes. A tuple is often made anew from the same parts."""
    if isinstance(key, tuple):
        return tuple(map(_identity, key))
    return key if key is None or type(key) in (str, int, float) else (..., id(key))


def _fingerprint(key: Any, depth: int) -> int:
    """A hint only: a wrong one costs time, or the mark for a double start."""
    try:
        try:
            return hash(key)
        except TypeError as error:
            raise_if_interruption(error)
            return _fingerprint_parts(key, depth - 1) if depth else 0
    except Exception as error:
        raise_if_interruption(error)
        return 0


def _fingerprint_parts(key: Any, depth: int) -> int:
    if isinstance(key, (set, bytearray)):
        return hash(frozenset(key) if isinstance(key, set) else bytes(key))
    if isinstance(key, (tuple, list, deque)):
        return hash(tuple([_fingerprint(part, depth) for part in islice(key, _PARTS)]))
    if isinstance(key, dict):  # equal dicts can differ in order
        if len(key) > _PARTS:
            return len(key)
        return sum(hash((name, _fingerprint(part, depth))) for name, part in key.items())
    if hasattr(key, "__array_interface__"):  # only an array of one item can equal another
        return hash(key.item()) if key.size == 1 else id(key)
    if fields := getattr(key, "__dataclass_fields__", None):
        names = [name for name, field in fields.items() if field.compare]
    else:
        names = [*getattr(key, "__dict__", ()), *getattr(key, "__slots__", ())]
    return _fingerprint_parts({name: getattr(key, name, None) for name in names[:_PARTS]}, depth)


def _after_fork() -> None:
    _open.clear()
    _alike.clear()


os.register_at_fork(after_in_child=_after_fork)
