"""`steps` uses a length, where there is one, so that no tool sees a step after the last item."""

import pytest

import rangesvc
from rangesvc.testing import record


class Loader:
    def __init__(self, items, length):
        self.items, self.length = items, length

    def __len__(self):
        return self.length

    def __iter__(self):
        yield from range(self.items)


@pytest.mark.parametrize(
    ("length", "fetches", "marks"),
    [(3, 3, []), (5, 3, ["end of data"]), (1, 2, ["end of data"]), (None, 3, ["end of data"])],
)
def test_every_item_gets_a_step_whatever_length_the_loader_claims(length, fetches, marks):
    with record() as recording:
        assert list(rangesvc.steps(Loader(3, length))) == [0, 1, 2]
    names = [event.name for event in recording.ranges]
    assert (names.count("step"), names.count("fetch")) == (3, fetches)
    assert [mark.name for mark in recording.marks] == marks


def test_the_loader_is_not_asked_when_its_iterator_declines_to_give_a_length():
    asked = []

    class Stream:
        def __len__(self):
            raise TypeError("a stream has no length")

        def __next__(self):
            raise StopIteration

    class StreamLoader:
        def __len__(self):
            asked.append(self)
            return 0

        def __iter__(self):
            return Stream()

    assert list(iter(rangesvc.steps(StreamLoader()))) == []
    assert not asked
