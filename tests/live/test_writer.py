"""What the `live` backend keeps, as a reader sees it."""

import asyncio
import threading
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rangesvc
from rangesvc import annotate
from rangesvc.live import BUCKET_EDGES, OTHER
from rangesvc.testing import record
from tests.live.files import writing

# In a file of 1 MB.
PATHS, CHILDREN, SLOTS, THREADS = 256, 64, 512, 64


@pytest.fixture
def file(tmp_path):
    with writing(tmp_path) as file:
        yield file


def counts(file):
    return {"/".join(row.path): row.count for row in file.totals() if row.count}


def open_paths(file):
    return ["/".join(each.path) for each in file.open_ranges()]


def test_open_ranges_have_their_paths_threads_and_ages(file):
    began = time.monotonic_ns()
    with annotate("outer"), annotate("é\n[b]", payload=7):
        outer, inner = file.open_ranges()
        assert (inner.path, inner.parent, inner.number) == (("outer", "é\n[b]"), outer.id, 7)
        assert began <= outer.start_ns <= inner.start_ns <= file.process().now_ns <= time.monotonic_ns()
        assert file.thread_names()[inner.tid] == "MainThread"
    assert file.open_ranges() == []


def test_totals_and_histograms_agree_with_the_recent_ranges(file):
    for pause in (0, 0.0002, 0.001, 0.003) * 5:
        with annotate("a"):
            time.sleep(pause)
    times = sorted(each.end_ns - each.start_ns for each in file.recent()[0])
    (row,) = file.totals()
    assert (row.count, row.total_ns, row.least_ns, row.most_ns) == (20, sum(times), times[0], times[-1])
    assert row.histogram.cumsum().tolist()[:-1] == [sum(ns <= edge for ns in times) for edge in BUCKET_EDGES]
    assert row.percentile_ns(50) == pytest.approx(times[9], rel=1 / 8)
    assert row.percentile_ns(100) == times[-1]


def test_the_last_step_is_known_and_one_that_found_no_data_is_not_counted(file):
    for _ in rangesvc.steps(each for each in "abc"):
        number = file.process().step
    assert counts(file) == {"step": 3, "step/fetch": 3}
    assert [each.number for each in file.recent()[0] if each.is_step] == [number - 2, number - 1, number]


def test_each_task_has_its_own_parents(file):
    async def request(name):
        async with annotate(name):
            await asyncio.gather(query(), query())

    @annotate("query")
    async def query():
        await asyncio.sleep(0)
        seen.update(open_paths(file))

    async def main():
        await asyncio.gather(request("a"), request("b"))

    seen = set()
    asyncio.run(main())
    assert seen == {"a", "b", "a/query", "b/query"}
    assert counts(file) == {"a": 1, "b": 1, "a/query": 2, "b/query": 2}


def test_a_range_that_ends_on_another_thread_ends_then(file):
    def holder():
        with annotate("held"):
            yield

    generator = holder()
    next(generator)
    thread = threading.Thread(target=generator.close)
    thread.start()
    thread.join()
    assert (open_paths(file), counts(file)) == ([], {"held": 1})


def test_a_split_range_counts_once(file):
    first, second = annotate("first"), annotate("second")
    for call in (first.__enter__, second.__enter__, first.__exit__, second.__exit__):
        call()
    assert counts(file) == {"first": 1, "first/second": 1}
    assert [each.continued for each in file.recent()[0]] == [False, False, True]


def test_a_flood_of_names_is_counted_as_other_and_leaves_room_for_the_rest(file):
    with annotate("serve"):
        for number in range(1000):
            with annotate(f"request {number}"):
                pass
    with annotate("later"):
        pass
    found = counts(file)
    assert (found[f"serve/{OTHER}"], found["later"], len(found)) == (1000 - CHILDREN, 1, CHILDREN + 3)


@pytest.mark.parametrize("width", [1, 1000])
def test_past_every_limit_no_range_goes_uncounted(file, width):
    def recurse(name, depth):
        with annotate(name):
            return depth and recurse(name, depth - 1)

    for number in range(100):
        recurse(f"{number:{width}}", 79)
    assert sum(counts(file).values()) == 8000
    assert len(file.totals()) <= PATHS


def test_open_ranges_past_the_limit_are_counted_under_their_own_names(file):
    began = time.monotonic_ns()
    handles = [rangesvc.start_range("many") for _ in range(SLOTS + 5)]
    assert (len(file.open_ranges()), file.process().unlisted_open) == (SLOTS, 5)
    for handle in handles:
        rangesvc.end_range(handle)
    assert (counts(file), file.process().unlisted_open) == ({"many": SLOTS + 5}, 0)
    assert all(began <= each.start_ns <= each.end_ns for each in file.recent()[0])


def test_threads_that_come_and_go_leave_the_names_of_those_with_open_ranges(file):
    with annotate("main"):
        for _ in range(2 * THREADS):
            thread = threading.Thread(target=annotate("work")(lambda: None))
            thread.start()
            thread.join()
        assert file.thread_names()[threading.get_native_id()] == "MainThread"
    assert counts(file) == {"main": 1, "work": 2 * THREADS}


def test_the_ring_keeps_the_newest_and_can_be_read_in_turns(file):
    for number in range(20_000):
        with annotate("a", payload=number):
            pass
    ranges, since = file.recent()
    assert [each.number for each in ranges] == list(range(20_000 - len(ranges), 20_000))
    assert 5000 < len(ranges) < 20_000
    with annotate("b"):
        pass
    assert [each.path for each in file.recent(since)[0]] == [("b",)]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["a", "b", "pop", "start", "end"]), max_size=30))
def test_any_program_has_the_same_paths_as_in_memory(tmp_path_factory, actions):
    with writing(tmp_path_factory.mktemp("live")) as file, record() as recording:
        depth, handles = 0, []
        for action in [*actions, *["pop", "end"] * len(actions)]:
            if action in "ab":
                rangesvc.push_range(action)
                depth += 1
            elif action == "start":
                handles.append(rangesvc.start_range("span"))
            elif action == "pop" and depth:
                rangesvc.pop_range()
                depth -= 1
            elif action == "end" and handles:
                rangesvc.end_range(handles.pop(0))
        assert counts(file) == Counter("/".join(event.path) for event in recording.ranges)
        assert file.open_ranges() == []
