"""pytest finds a fixture by its exact type."""

import pytest

from rangesvc import annotate


@annotate("fixture")
@pytest.fixture
def value():
    yield 2


def test_a_decorated_fixture_is_found_and_has_a_range(recording, value):
    assert (value, recording.ranges[0].name) == (2, "fixture")
