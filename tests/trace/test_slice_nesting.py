import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace._perfetto import all_nest, dropped


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(-12, 0)), max_size=7))
def test_the_quick_check_agrees_with_the_walk(slices):
    entries = sorted((start, negated, position) for position, (start, negated) in enumerate(slices))
    start, negated, _ = np.array(entries, dtype=np.int64).reshape(-1, 3).T
    assert all_nest(start, start - negated) == (not dropped(entries))
