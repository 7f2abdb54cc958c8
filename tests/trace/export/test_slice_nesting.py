import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace.export._perfetto import crossing, dropped


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(-12, 0)), max_size=9), st.sets(st.integers(0, 8)))
def test_only_slices_that_partly_overlap_decide_what_is_dropped(slices, yielding):
    entries = sorted((start, negated, position) for position, (start, negated) in enumerate(slices))
    start, negated, _ = np.array(entries, dtype=np.int64).reshape(-1, 3).T
    end = start - negated
    sticks_out = (start[:, None] < start) & (start < end[:, None]) & (end[:, None] < end)
    rows = crossing(start, end)
    assert rows.tolist() == np.flatnonzero((sticks_out | sticks_out.T).any(axis=0)).tolist()
    assert dropped([entries[row] for row in rows], yielding) == dropped(entries, yielding)
