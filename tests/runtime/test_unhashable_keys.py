"""Keys with no hash match by `==`, and the number of comparisons stays linear."""

import dataclasses

import pytest

import rangesvc


@dataclasses.dataclass
class Request:
    id: int
    tokens: list = dataclasses.field(default_factory=list)


class Opaque:
    """Nothing but `==` tells these apart."""

    comparisons = 0

    def __init__(self, number):
        self.number = lambda: number

    def __eq__(self, other):
        Opaque.comparisons += 1
        return self.number() == other.number()


@dataclasses.dataclass
class Counted:
    id: int

    def __eq__(self, other):
        Opaque.comparisons += 1
        return self.id == other.id


def array(number):
    return pytest.importorskip("numpy").array([number])


MAKERS = [lambda n: [n], lambda n: {"id": n}, lambda n: {n}, Request, lambda n: ("a", [Request(n)]), array]


def misuse_by(program):
    before = rangesvc.status()["misuse"]
    program()
    after = rangesvc.status()["misuse"]
    return after["double_start"] - before["double_start"], after["double_end"] - before["double_end"]


def start_and_stop(started, stopped):
    def program():
        for key in started:
            rangesvc.start("queued", key=key)
        for key in stopped:
            rangesvc.stop("queued", key=key)

    return misuse_by(program)


@pytest.mark.parametrize("make", MAKERS)
def test_an_equal_key_made_anew_matches(make, recording):
    assert start_and_stop(map(make, [*range(100), 7]), map(make, [*reversed(range(100)), 7])) == (1, 1)
    assert len(recording.ranges) == 101


def test_keys_that_only_compare_match_too(recording):
    assert start_and_stop(map(Opaque, [0, 0, *range(1, 50)]), map(Opaque, reversed(range(50)))) == (1, 0)


def test_a_key_can_change_while_its_range_is_open(recording):
    requests = [Request(number) for number in range(50)]
    start_and_stop(requests, [])
    for request in requests:
        request.tokens.append(1)
    assert start_and_stop([requests[0]], [*requests[:-1], Request(49, [1])]) == (1, 0)


def test_arrays_of_many_items_match_only_themselves(recording):
    arrays = [pytest.importorskip("numpy").zeros(3) for _ in range(50)]
    assert start_and_stop([(each, 1) for each in arrays], [(each, 1) for each in arrays]) == (0, 0)


@pytest.mark.parametrize(("make", "anew"), [(Opaque, False), (Counted, False), (Counted, True)])
def test_comparisons_grow_linearly(make, anew):
    keys = [make(number) for number in range(1000)]
    Opaque.comparisons = 0
    stopped = map(make, reversed(range(1000))) if anew else reversed(keys)
    assert start_and_stop(keys, stopped) == (0, 0)
    assert Opaque.comparisons < 2 * len(keys)
