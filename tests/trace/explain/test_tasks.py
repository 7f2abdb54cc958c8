"""`explain` on programs whose ranges are in tasks."""

import json

from rangesvc.trace import explain

US = 1000


def recording(folder, *ranges):
    """Each range is a name, a start, an end and the index of its parent."""
    header = {"name": "rangesvc", "ph": "M", "args": {"format": "rangesvc.recording", "version": 1}}
    events = [header]
    for number, (name, start, end, parent) in enumerate(ranges):
        link = {} if parent is None else {"parent_id": hex(parent + 1)}
        common = {"name": name, "cat": "range", "id": hex(number + 1)}
        events += [
            {**common, **link, "ph": "b", "ts": start, "in_task": True},
            {**common, "ph": "e", "ts": end},
        ]
    path = folder / "recording.json"
    path.write_text(json.dumps([{"pid": 1, "tid": 1, **event} for event in events]))
    return path


def budget_us(path, **options):
    return {"/".join(entry.path): entry.ns // US for entry in explain(path, **options).budget}


def test_a_loop_in_a_task_is_followed_past_the_tasks_beside_it(tmp_path):
    ranges = [("heartbeat", 0, 500, None), ("flush", 20, 30, None)]
    for start in (10, 130):
        step = len(ranges)
        ranges += [("step", start, start + 100, None), ("rollout", start, start + 40, step)]
        ranges += [("tool", start, start + length, step + 1) for length in (10, 30)]
        ranges += [("learn", start + 40, start + 100, step)]
    expected = {"step/learn": 120, "step/rollout/tool": 60, "step/rollout": 20, "": 20}
    assert budget_us(recording(tmp_path, *ranges)) == expected


def test_requests_own_time_only_as_far_as_they_are_all_in_one_place(tmp_path):
    path = recording(
        tmp_path,
        *[("request", 0, 100, None), ("query1", 0, 20, 0), ("retry", 30, 100, 0)],
        *[("request", 0, 50, None), ("query2", 0, 10, 3)],
    )
    assert budget_us(path) == {"request": 50, "request/retry": 50}
    assert budget_us(path, fold=True) == {"request/query*": 10, "request": 40, "request/retry": 50}


def test_steps_that_run_side_by_side_get_no_verdict(tmp_path):
    path = recording(tmp_path, *[("request", start, start + 100, None) for start in range(10)])
    explanation = explain(path, step="request")
    assert explanation.headline.startswith("Cannot tell where a step's time goes: the steps overlap")
