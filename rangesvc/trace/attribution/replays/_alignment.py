"""Which nodes of a graph could each event of a replay be?

An alignment gives every event a slot of its own that it is compatible with, so that no event starts before
one that it depends on. Slots may stay empty, since profilers lose events. The answer always includes every
slot that some alignment gives an event, and for all but very large or wide graphs nothing more.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import pairwise

#: Sets of ancestors take the square of this in bits. A larger forked graph is matched by name alone.
MAX_FORKED_SLOTS = 30_000
_SEARCH_STEPS, _SEARCH_STEPS_PER_EVENT = 20_000, 20

Slots = Sequence[int]


class Order:
    """The slots of a graph, numbered so that each comes after all that it depends on."""

    def __init__(self, deps: Sequence[Sequence[int]], most_events: Sequence[int]) -> None:
        """Node `n` depends on `deps[n]` and yields up to `most_events[n]` events. A cycle is a ValueError."""
        #: The node that each slot belongs to.
        self.nodes: list[int] = []
        self._deps: list[Slots] = []
        last: dict[int, Slots] = {}
        is_sorted = all(dep < node for node, own in enumerate(deps) for dep in own)
        in_turn = range(len(deps)) if is_sorted else TopologicalSorter(dict(enumerate(deps))).static_order()
        for node in in_turn:
            before: Slots = list({slot for dep in deps[node] for slot in last[dep]})
            for _ in range(most_events[node]):
                self._deps.append(before)
                before = [len(self.nodes)]
                self.nodes.append(node)
            last[node] = before
        self.is_chain = all(slot - 1 in self._deps[slot] for slot in range(1, len(self.nodes)))
        self._masks: dict[int, tuple[Slots, int]] = {}

    @cached_property
    def _relatives(self) -> tuple[list[int], list[int]]:
        """Bit sets of each slot's ancestors and of its descendants, itself included."""
        above = [1 << slot for slot in range(len(self.nodes))]
        below = above.copy()
        for slot, deps in enumerate(self._deps):
            for dep in deps:
                above[slot] |= above[dep]
        for slot in reversed(range(len(below))):
            for dep in self._deps[slot]:
                below[dep] |= below[slot]
        return above, below

    def align(self, compatible: Sequence[Slots]) -> list[Slots] | None:
        """Narrow each event's compatible slots, or return None if no alignment explains the events.

        Events are in order of their start, and slots ascend. Events of one kind should share one list.
        """
        if len(compatible) > len(self.nodes) or not all(compatible):
            return None
        if self.is_chain:
            return _align_chain(compatible)
        if len(self.nodes) > MAX_FORKED_SLOTS:
            return list(compatible)
        above, below = self._relatives
        masks = [self._mask(slots) for slots in compatible]
        masks = _narrow(masks, above, below, forwards=True)
        masks = _narrow(masks[::-1], below, above, forwards=False)[::-1]
        masks = _narrow(masks, above, below, forwards=True)
        if any(mask & (mask - 1) for mask in masks):
            masks = _search(masks, above)
        return [list(_bits(mask)) for mask in masks] if all(masks) else None

    def edges_if_settled(self, groups: Sequence[Slots]) -> list[tuple[int, int]] | None:
        """If the groups share out all slots, and each group's must run one after another, return the
        dependencies, as pairs of positions in the groups joined end to end."""
        slots = [slot for group in groups for slot in group]
        if len(self.nodes) > MAX_FORKED_SLOTS or sorted(slots) != list(range(len(self.nodes))):
            return None
        above = self._relatives[0]
        if not all(above[later] >> earlier & 1 for group in groups for earlier, later in pairwise(group)):
            return None
        position = {slot: index for index, slot in enumerate(slots)}
        return [(position[dep], position[slot]) for slot in slots for dep in self._deps[slot]]

    def _mask(self, slots: Slots) -> int:
        known = self._masks.get(id(slots))
        if known is None:  # the entry keeps `slots` alive, so its id cannot be used again
            known = self._masks[id(slots)] = (slots, sum(1 << slot for slot in slots))
        return known[1]


def _align_chain(compatible: Sequence[Slots]) -> list[Slots] | None:
    """Every alignment lies between the one with the earliest slots and the one with the latest."""
    earliest, taken = [], -1
    for slots in compatible:
        index = bisect_right(slots, taken)
        if index == len(slots):
            return None
        earliest.append(index)
        taken = slots[index]
    possible: list[Slots] = []
    limit = max((slots[-1] for slots in compatible), default=0) + 1
    for slots, first in zip(reversed(compatible), reversed(earliest), strict=True):
        stop = bisect_left(slots, limit)
        possible.append(slots[first:stop])
        limit = slots[stop - 1]
    return possible[::-1]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _narrow(masks: list[int], behind: list[int], ahead: list[int], forwards: bool) -> list[int]:
    """A slot that lies behind every candidate of one event is closed to the events that follow it."""
    narrowed, still_open = [], -1
    for mask in masks:
        mask = rest = mask & still_open
        closed = -1
        while rest:
            slot = (rest & -rest if forwards else rest).bit_length() - 1
            closed &= behind[slot]
            rest &= ~ahead[slot]
        still_open &= ~closed
        narrowed.append(mask)
    return narrowed


def _search(masks: list[int], above: list[int]) -> list[int]:
    """Keep the candidates that a whole alignment uses, or all of them if finding out takes too long.

    The events so far matter only by the slots that they close, so alignments that close the same are merged.
    """
    wanted = masks.copy()  # by the events from each on
    for event in reversed(range(len(masks) - 1)):
        wanted[event] |= wanted[event + 1]
    budget = _SEARCH_STEPS + _SEARCH_STEPS_PER_EVENT * len(masks)
    layers: list[list[tuple[int, int, int]]] = []
    states = {0}
    for event, mask in enumerate(masks):
        to_come = len(masks) - event - 1
        later = wanted[event + 1] if to_come else 0
        moves = []
        for closed in states:
            for slot in _bits(mask & ~closed):
                budget -= 1
                after = (closed | above[slot]) & later
                if (later ^ after).bit_count() >= to_come:
                    moves.append((closed, slot, after))
            if budget < 0:
                return masks
        layers.append(moves)
        states = {after for _, _, after in moves}
    used = []
    for moves in reversed(layers):
        live = [move for move in moves if move[2] in states]
        used.append(sum({1 << slot for _, slot, _ in live}))
        states = {closed for closed, _, _ in live}
    return used[::-1]
