"""The decorator, on either side of numba's."""

import pytest

from rangesvc import annotate, testing

numba = pytest.importorskip("numba")


def test_it_steps_aside_under_numba_and_times_calls_above_it():
    under = numba.njit(annotate("under")(lambda x: x + 1))
    above = annotate("above")(numba.njit(lambda x: under(x) * 2))
    with testing.record() as recording:
        assert (under(1), above(1), numba.njit(lambda x: above(x))(1)) == (2, 4, 4)
    assert [found.name for found in recording.ranges] == ["above"]
