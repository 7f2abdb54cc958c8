import json

import pytest

from rangesvc.trace.model._timeline import NONE
from rangesvc.trace.readers import read
from tests.trace.vendor_traces import work_paths

EPOCH_US = 1_704_161_511_420_000
TASK = {"Task Type": "AI_CORE", "Stream Id": 3}


def event(ph, name, pid, tid, time, **fields):
    return {"ph": ph, "name": name, "pid": pid, "tid": tid, "ts": f"{EPOCH_US + time}.001", **fields}


def flow(category, number, source, target):
    return [
        event(ph, "", *at, cat=category, id=number) for ph, at in zip("sf", (source, target), strict=True)
    ]


def read_events(tmp_path, events):
    names = {800: "Ascend Hardware", 900: "CANN", 901: "Overlap Analysis"}
    metadata = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": names[pid]}} for pid in names
    ]
    (tmp_path / "trace_view.json").write_text(json.dumps(events + metadata))
    return read(tmp_path / "trace_view.json")


def test_tasks_go_to_the_ranges_that_queued_them_backward_included(tmp_path):
    events = [
        event("X", "ProfilerStep#4", 1, 1, 0, dur=100, cat="cpu_op"),
        event("X", "forward", 1, 1, 1, dur=20, cat="cpu_op"),
        event("X", "aten::conv2d", 1, 1, 2, dur=9, cat="cpu_op"),
        event("X", "Conv2D", 1, 1, 3, dur=1, cat="cpu_op"),
        event("X", "Enqueue", 1, 1, 15, dur=1, cat="enqueue", args={"correlation_id": 6}),
        event("X", "Dequeue", 1, 3, 30, dur=5, cat="dequeue", args={"correlation_id": 6}),
        event("X", "Node@launch", 900, 3, 31, dur=1, args={"connection_id": 8}),
        event("X", "conv", 800, 3, 200, dur=1.35, args=TASK),
        event("X", "conv_backward", 800, 3, 210, dur=1, args=TASK),
        event("X", "cast", 800, 3, 220, dur=1, args=TASK | {"connection_id": 8}),
        event("X", "Computing", 901, 0, 200, dur=21),
        *flow("async_npu", 2**60, (1, 1, 3), (800, 3, 200)),
        *flow("async_npu", 2**60 + 1, (1, 2, 50), (800, 3, 210)),
        *flow("fwdbwd", 1, (1, 1, 2), (1, 2, 49)),
    ]
    timeline = read_events(tmp_path, events)
    assert work_paths(timeline) == ["ProfilerStep/forward", "ProfilerStep", "ProfilerStep/forward"]
    assert timeline.work.start[0] == (EPOCH_US + 200) * 1000 + 1
    assert timeline.work.end[0] - timeline.work.start[0] == 1350


def test_a_scope_is_a_path_and_a_wait_is_not_work(tmp_path):
    events = [
        event("X", "Default/net/Cast-op1", 800, 2, 0, dur=1, args=TASK),
        event("X", "NOTIFY_WAIT", 800, 2, 1, dur=9, args={"Task Type": "NOTIFY_WAIT"}),
        event("X", "EVENT_WAIT", 800, 2, 10, dur=9, args={"Task Type": "Other"}),
        event("X", "Iteration 1", 800, 10036, 0, dur=10, cat="Iteration Time"),
    ]
    assert work_paths(read_events(tmp_path, events)) == ["Default/net"]


@pytest.mark.parametrize(
    ("name", "tasks", "launched", "labelled"),
    [
        ("torch_npu_trace_view.json.gz", 276, 274, 0),
        ("msprof_timeline.json.gz", 198, 0, 139),
        ("mindspore_timeline_display.json", 112, 0, 107),
    ],
)
def test_the_samples_count_each_task_once(shared_traces, name, tasks, launched, labelled):
    work = read(shared_traces / "ascend" / name).work
    assert (len(work), (work.launch != NONE).sum(), (work.label != NONE).sum()) == (tasks, launched, labelled)


def test_no_other_sample_is_taken_for_ascend_or_rocprof(shared_traces):
    for folder in ("kineto-amd", "trace-event", "viztracer"):
        for path in (shared_traces / folder).glob("*.json"):
            assert read(path).producer not in ("Ascend", "rocprof v1")
