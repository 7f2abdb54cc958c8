"""`steps` is a loader to `for`, and a generator to `next`."""

from collections.abc import Generator
from itertools import islice

import pytest

from rangesvc import _core, steps


class Loader:
    epoch = passes = 0

    def __iter__(self):
        self.passes += 1
        return iter([self.epoch] * 2)


def test_each_epoch_starts_the_source_once_and_attributes_are_the_sources():
    loader = steps(Loader())
    for epoch in range(3):
        loader.epoch = epoch
        assert list(loader) == [epoch] * 2
    assert loader.passes == 3


def test_it_has_a_length_only_if_the_source_has():
    assert len(steps([1, 2])) == 2
    assert not hasattr(steps(Loader()), "__len__")
    assert steps(Loader())
    assert steps([])


@pytest.mark.parametrize("kind", [list, iter, lambda items: (item for item in items)])
def test_it_acts_as_a_generator(recording, kind):
    loop, other = steps(kind([1, 2, 3])), steps(kind([1, 2]))
    assert isinstance(loop, Generator)
    assert (next(loop), loop.send(None), next(other)) == (1, 2, 1)
    with pytest.raises(KeyError):
        other.throw(KeyError())
    loop.close()
    assert list(loop) == list(other) == []


def test_a_break_ends_the_step_and_the_next_loop_goes_on_with_a_warning(recording):
    loader = steps([1, 2, 3])
    for _ in loader:
        break
    assert not _core.open_scopes()
    with pytest.warns(RuntimeWarning, match="goes on from there"):
        assert list(loader) == [2, 3]
    assert list(loader) == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:rangesvc")
def test_a_program_that_takes_slices_comes_to_an_end():
    loader = steps([1, 2, 3, 4, 5])
    assert [list(islice(loader, 2)) for _ in range(4)] == [[1, 2], [3, 4], [5], []]
