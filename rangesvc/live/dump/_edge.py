"""The ring's oldest edge cuts through ranges. Their lost children's time must not pass for their own.

A range that barely reaches past the edge is left out, with all below it. Any other keeps its true start, and
gains children named `(overwritten)` for the time that is not known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import count

from msgspec.structs import replace

from rangesvc._util import OVERWRITTEN
from rangesvc.live import Process, Range

#: Leaving out a cut range may cost this share of the ring.
_MOST_LEFT_OUT = 0.1
_FIRST_MADE_UP_ID = 2**64  # above any in a file
_OPEN = 2**63


class Edge:
    def __init__(
        self,
        ranges: list[Range],
        process: Process,
        horizon_ns: int,
        kept: Mapping[int, int],
        with_children: Container[tuple[str, ...]],
    ) -> None:
        """Ranges that ended before `horizon_ns` may be missing. The `kept` ones have their own horizons."""
        self.horizon_ns = self._ring_horizon_ns = horizon_ns
        self._process, self._kept, self._with_children = process, kept, with_children
        ranges = sorted(ranges, key=lambda each: (each.start_ns, len(each.path)))
        self._ranges = {each.id: each for each in ranges}
        self._children: defaultdict[int, list[Range]] = defaultdict(list)
        for each in ranges:
            self._children[each.parent].append(each)
        self._ids = count(_FIRST_MADE_UP_ID)

    def mended(self) -> list[Range]:
        left_out = self._leave_out() if self._ring_horizon_ns else set()
        ranges = [each for each in self._ranges.values() if each.id not in left_out]
        fillers = [filler for each in ranges for filler in self._fillers(each, left_out)]
        if orphans := [each for each in ranges if self._has_lost_parent(each)]:
            parent = self._lost_parent(orphans[0])
            adopted = {each.id: replace(each, parent=parent.id) for each in orphans}
            ranges = [parent, *(adopted.get(each.id, each) for each in ranges)]
        return sorted(ranges + fillers, key=lambda each: each.start_ns)

    def _horizon_of(self, each: Range) -> int:
        return self._kept.get(each.id, self._ring_horizon_ns)

    def _has_lost_parent(self, each: Range) -> bool:
        """A parent that is missing for no other reason was withdrawn, as the step after the last batch is."""
        if len(each.path) < 2 or each.parent in self._ranges:
            return False
        return each.start_ns < self._ring_horizon_ns or not each.parent or self._process.unlisted_open > 0

    def _leave_out(self) -> set[int]:
        """Moves the horizon past the ranges that it leaves out."""
        horizon_ns, ranges = self._ring_horizon_ns, self._ranges.values()
        ends = sorted(each.end_ns for each in ranges if (each.end_ns or 0) >= horizon_ns and each.end_ns)
        early_ns = ends[int(len(ends) * _MOST_LEFT_OUT)] if ends else horizon_ns
        has_whole_step = any(each.is_step and each.end_ns and each.start_ns >= horizon_ns for each in ranges)
        left_out: set[int] = set()
        for each in ranges:
            if each.start_ns >= horizon_ns:
                break
            if each.end_ns is None or each.id in left_out:
                continue
            family = list(self._family(each))
            last_ns = max(member.end_ns or _OPEN for member in family)
            # Part of a step would skew the shares of all.
            skews = each.is_step and has_whole_step and not any(member.is_step for member in family[1:])
            is_wanted = any(member.id in self._kept for member in family)
            if (last_ns <= early_ns or (skews and last_ns < _OPEN)) and not is_wanted:
                left_out.update(member.id for member in family)
                self.horizon_ns = max(self.horizon_ns, last_ns)
        return left_out

    def _family(self, root: Range) -> Iterator[Range]:
        pending = [root]
        while pending:
            yield (each := pending.pop())
            pending += (child for child in self._children.get(each.id, ()) if child.id != root.id)

    def _fillers(self, each: Range, left_out: set[int]) -> Iterator[Range]:
        """Where it has no child, from its start until nothing more is missing."""
        if each.start_ns >= self._horizon_of(each) or each.path not in self._with_children:
            return
        children = self._children.get(each.id, ())
        until_ns = max([self._horizon_of(each), *(one.end_ns or 0 for one in children if one.id in left_out)])
        until_ns = min(until_ns, each.end_ns or _OPEN)
        stretches = [(one.start_ns, one.end_ns or _OPEN) for one in children if one.id not in left_out]
        start_ns = each.start_ns + 1  # a recording knows a nested range by its start
        for child_start_ns, child_end_ns in [*stretches, (until_ns, until_ns)]:
            if start_ns < (end_ns := min(child_start_ns, until_ns)):
                yield replace(
                    each,
                    id=next(self._ids),
                    parent=each.id,
                    path=(*each.path, OVERWRITTEN),
                    start_ns=start_ns,
                    end_ns=end_ns,
                    in_task=each.is_span,
                    continued=False,
                    number=None,
                    is_step=False,
                    ended_elsewhere=False,
                )
            start_ns = max(start_ns, child_end_ns)

    def _lost_parent(self, first_orphan: Range) -> Range:
        """It stands for all of them, and adds to no count."""
        return Range(
            id=next(self._ids),
            parent=0,
            path=(OVERWRITTEN,),
            start_ns=max(first_orphan.start_ns - 1, 0),
            end_ns=first_orphan.start_ns,
            tid=first_orphan.tid,
            is_span=True,
            in_task=True,
            continued=True,
            number=None,
            is_step=False,
        )
