"""Finds the forward call that made each node of an autograd graph.

A node has a number but names no thread, and every thread counts from zero. So the calling thread's log
is believed only while nothing in the graph points to another thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rangesvc.torch import compat
from rangesvc.torch.backward._forward_log import MADE_BY, OUTSIDE, Call, Log, this_thread
from rangesvc.torch.compat import number_of

Node = Any  # torch's nodes share no class

_OWNER = "rangesvc.owner"
_ACCUMULATOR = 2**64 - 1  # the number of every AccumulateGrad


def walk(roots: Iterable[Node]) -> tuple[dict[Node, int], list[Node]]:
    """The nodes under `roots` with their numbers, and apart from them the leaves' accumulators."""
    numbers: dict[Node, int] = {}
    accumulators = []
    pending = [root for root in dict.fromkeys(roots) if root is not None]
    seen = {None, *pending}
    for node in pending:
        number = number_of(node)
        if number == _ACCUMULATOR:
            accumulators.append(node)
            continue
        numbers[node] = number
        for child, _ in node.next_functions:
            if child not in seen:
                seen.add(child)
                pending.append(child)
    return numbers, accumulators


def find_owners(numbers: dict[Node, int]) -> dict[Node, Call]:
    """Each node's call. The node keeps the answer, for later passes over a retained graph."""
    log = this_thread.log
    owners, fresh, signed = {}, {}, []
    for node, number in numbers.items():
        notes = node.metadata
        if _OWNER in notes:
            owners[node] = notes[_OWNER]
            continue
        fresh[node] = number
        if MADE_BY in notes:
            signed.append((node, *notes[MADE_BY]))

    if all(maker is log for _, maker, _ in signed) and _could_all_be_from(log, list(fresh.values())):
        found = {node: log.call_at(number) for node, number in fresh.items()}
        log.claim(list(fresh.values()))
    else:
        found = dict.fromkeys(fresh, OUTSIDE)
        for node, maker, span in signed:
            found.update(_made_in_one_call(node, maker, span, fresh))
    for node, call in found.items():
        node.metadata[_OWNER] = call
    return owners | found


def _could_all_be_from(log: Log, numbers: list[int]) -> bool:
    return (
        max(numbers, default=-1) < compat.next_node_number()
        and len(set(numbers)) == len(numbers)
        and log.claimed.isdisjoint(numbers)
    )


def _made_in_one_call(output: Node, log: Log, span: range, numbers: dict[Node, int]) -> dict[Node, Call]:
    """Follow the edges from a call's output for as long as the numbers fall and stay inside the call."""
    reached = {output}
    pending = [output]
    for node in pending:
        for child, _ in node.next_functions:
            if child not in reached and span.start <= numbers.get(child, -1) < numbers[node]:
                reached.add(child)
                pending.append(child)
    by_number: dict[int, list[Node]] = {}
    for node in reached:
        by_number.setdefault(numbers[node], []).append(node)
    log.claim(list(by_number))
    return {nodes[0]: log.call_at(number) for number, nodes in by_number.items() if len(nodes) == 1}


def inherit(roots: Iterable[Node], call: Call, made: range) -> None:
    """Give `call` the nodes that one of its own made under `create_graph`, perhaps on autograd's thread.

    The other new nodes below them are the engine's sums of gradients, which belong to no range.
    """
    pending = list(roots)
    for node in pending:
        if node is not None and number_of(node) != _ACCUMULATOR and _OWNER not in node.metadata:
            node.metadata[_OWNER] = call if number_of(node) in made else OUTSIDE
            pending += [child for child, _ in node.next_functions]
