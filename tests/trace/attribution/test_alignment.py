"""Alignment, against a search of every possibility."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace.attribution.replays._alignment import Order


def nodes_found(deps, names, events, most_events=None):
    order = Order(deps, most_events or [1] * len(deps))
    slots = {name: [s for s, node in enumerate(order.nodes) if names[node] == name] for name in set(events)}
    found = order.align([slots[name] for name in events])
    return found if found is None else [{order.nodes[slot] for slot in each} for each in found]


def every_alignment(deps, names, events, most_events):
    ancestors = []
    for own in deps:
        ancestors.append(set(own).union(*(ancestors[dep] for dep in own)))
    choices = [[node for node, name in enumerate(names) if name == event] for event in events]
    for nodes in product(*choices):
        fits = all(nodes.count(node) <= most_events[node] for node in nodes)
        if fits and not any(ancestors[node] & set(nodes[at:]) for at, node in enumerate(nodes)):
            yield nodes


@st.composite
def graphs(draw):
    size, chain = draw(st.integers(1, 7)), draw(st.booleans())
    deps = [
        [n - 1] if chain else sorted(draw(st.sets(st.integers(0, n - 1), max_size=2))) for n in range(1, size)
    ]
    names = draw(st.text("abc", min_size=size, max_size=size))
    most_events = draw(st.lists(st.sampled_from([1, 1, 1, 0, 2]), min_size=size, max_size=size))
    return [[], *deps], names, most_events


@settings(max_examples=600)
@given(graphs(), st.data())
def test_an_event_keeps_exactly_the_nodes_that_some_alignment_gives_it(graph, data):
    deps, names, most_events = graph
    events = [name for name in names if data.draw(st.integers(0, 4))][:6]
    if data.draw(st.booleans()):
        events = data.draw(st.permutations(events))
    alignments = list(every_alignment(deps, names, events, most_events))
    expected = [set(nodes) for nodes in zip(*alignments, strict=True)] if alignments else None
    assert nodes_found(deps, names, events, most_events) == expected


def test_a_fork_too_wide_to_search_loses_no_candidate():
    width = 40
    deps = [[], *[[0]] * width, list(range(1, width + 1))]
    names = "a" + "k" * width + "z"
    assert nodes_found(deps, names, names) == [{0}, *[set(range(1, width + 1))] * width, {width + 1}]


def test_nodes_need_not_come_in_the_order_of_their_dependencies():
    assert nodes_found([[2], [], [1]], "kkk", "kkk") == [{1}, {2}, {0}]


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle"):
        Order([[1], [0]], [1, 1])
