"""Finds one process's slow ranges. It copies an open range's children before the ring loses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from rangesvc.live import LiveFile, Range
from rangesvc.live.dump import Kept

#: The most ranges that are copied for those that are open, and again for the slow ones that await a dump.
MOST_COPIED = 100_000
MOST_WAITING = 100
_MOST_UNREAD = 1000  # a small part of the smallest ring


class Limit(NamedTuple):
    glob: str
    ns: int

    def fits(self, path: tuple[str, ...]) -> bool:
        """By name or by path. Brackets may stand for themselves."""
        globs = self.glob, self.glob.replace("[", "[[]")
        return any(fnmatchcase(text, glob) for text in (path[-1], "/".join(path)) for glob in globs)


class Slow(NamedTuple):
    kept: Kept
    ns: int
    limit_ns: int


class SlowRanges:
    def __init__(self, file: LiveFile, limits: Sequence[Limit], from_its_start: bool) -> None:
        self._file = file
        self._least_ns = min(limit.ns for limit in limits)

        @cache
        def limit_of(path: tuple[str, ...]) -> int | None:
            return min((limit.ns for limit in limits if limit.fits(path)), default=None)

        @cache
        def is_followed(path: tuple[str, ...]) -> bool:
            return any(limit_of(path[: depth + 1]) is not None for depth in range(len(path)))

        self._limit_of, self._is_followed = limit_of, is_followed
        self._since = 0
        self._lost_until_ns = 0
        self._copies: dict[int, Range] = {}
        self._copies_at_tidying = 0
        self._open: dict[int, Range] = {}
        self._judged: set[int] = set()
        self._waiting: list[Slow] = []
        self._found = 0
        #: What is slow at that look was so before we began.
        self._is_first_look = not from_its_start
        self._has_died = False

    @property
    def has_some(self) -> bool:
        return bool(self._waiting)

    @property
    def is_behind(self) -> bool:
        """Far cheaper than `poll`."""
        return not self._has_died and self._file.ring_head() - self._since > _MOST_UNREAD

    def take(self) -> tuple[list[Slow], int]:
        """The slowest since the last call, slowest first, and how many there were in all."""
        taken = self._waiting, self._found
        self._waiting, self._found = [], 0
        return taken

    def poll(self) -> None:
        if self._has_died:
            return
        # What lies past this head is read again next time, since its parents may be too new to be known.
        head = self._file.ring_head()
        now_open = {each.id: each for each in self._file.open_ranges() if self._is_followed(each.path)}
        if head == self._since and not now_open and not self._is_first_look:
            return
        history, process = self._file.history(self._since), self._file.process()
        self._lost_until_ns = max(self._lost_until_ns, history.lost_until_ns(process.now_ns))
        candidates = history.longer_than(self._least_ns)
        if process.state == "dead":  # as a worker is, when its server times it out
            candidates = list((now_open | {each.id: each for each in candidates}).values())
            # It may have died during this look.
            self._has_died = head == self._file.ring_head()
        slow = [each for each in candidates if self._is_slow(each, process.now_ns)]
        new = [] if self._is_first_look else [each for each in slow if each.id not in self._judged]

        self._copies |= {key: each for key, each in now_open.items() if key not in self._copies}
        followed = {*self._open, *now_open, *(each.id for each in new)}
        self._copies |= {each.id: each for each in history.within(followed)}
        if new:
            self._add(new, process.now_ns)
        self._tidy([*self._open, *now_open])
        self._since, self._open, self._judged = head, now_open, {each.id for each in slow}
        self._is_first_look = False

    def _is_slow(self, each: Range, now_ns: int) -> bool:
        limit_ns = self._limit_of(each.path)
        return limit_ns is not None and _length(each, now_ns) > limit_ns

    def _add(self, ranges: list[Range], now_ns: int) -> None:
        self._found += len(ranges)
        children = _by_parent(self._copies.values())
        for each in sorted(ranges, key=lambda each: -_length(each, now_ns))[:MOST_WAITING]:
            kept = Kept(each, _below([each.id], children), self._lost_until_ns)
            self._waiting.append(Slow(kept, _length(each, now_ns), self._limit_of(each.path) or 0))
        self._waiting.sort(key=lambda slow: -slow.ns)
        del self._waiting[MOST_WAITING:]
        while len(self._waiting) > 1 and sum(len(slow.kept.below) for slow in self._waiting) > MOST_COPIED:
            self._waiting.pop()

    def _tidy(self, open_ids: list[int]) -> None:
        """Forgets what no open range holds, and past the limit the oldest. Rarely, since it visits all."""
        if len(self._copies) <= min(2 * self._copies_at_tidying, MOST_COPIED):
            return
        below = _below(open_ids, _by_parent(self._copies.values()))
        if len(below) > MOST_COPIED * 3 // 4:
            ends = sorted(each.end_ns for each in below if each.end_ns is not None)
            if len(ends) > MOST_COPIED // 2:
                self._lost_until_ns = max(self._lost_until_ns, until_ns := ends[-MOST_COPIED // 2])
                below = [each for each in below if (each.end_ns or until_ns) >= until_ns]
        roots = [self._copies[key] for key in open_ids if key in self._copies]
        self._copies = {each.id: each for each in (*roots, *below)}
        self._copies_at_tidying = len(self._copies)


def _length(each: Range, now_ns: int) -> int:
    return (each.end_ns or now_ns) - each.start_ns


def _by_parent(ranges: Iterable[Range]) -> dict[int, list[Range]]:
    children = defaultdict(list)
    for each in ranges:
        children[each.parent].append(each)
    return children


def _below(ids: list[int], children: dict[int, list[Range]]) -> list[Range]:
    found: dict[int, Range] = {}
    pending = list(ids)
    while pending:
        for child in children.get(pending.pop(), ()):
            if child.id not in found:
                found[child.id] = child
                pending.append(child.id)
    return list(found.values())
