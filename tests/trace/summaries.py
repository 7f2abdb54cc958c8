"""Small Kineto files, with times in microseconds, and checks on their summaries."""

import json
from collections import Counter
from itertools import count

from rangesvc.trace.job._merge import Part, Total

_EPOCH = 1_700_000_000_000_000
_correlations = count(1)


def _event(category, name, start, duration, pid=100, tid=100, **args):
    times = {"ts": _EPOCH + start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def span(name, start, duration):
    return [_event("user_annotation", name, start, duration)]


def launch(launched, name, start, duration, stream=7):
    """A kernel, and its launch call unless `launched` is None."""
    link = {"correlation": next(_correlations)}
    kernel = _event("kernel", name, start, duration, 0, stream, device=0, stream=stream, **link)
    if launched is None:
        return [kernel]
    return [_event("cuda_runtime", "cudaLaunchKernel", launched, 1, **link), kernel]


def write(path, *groups):
    events = [event for group in groups for event in group]
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def merge(summaries):
    """Adds up summaries as saved ones are: without their ranges' durations."""
    total = Total()
    for summary in summaries:
        total.add(Part(summary, {}))
    return total.finish(None)


def by_path(summary):
    return {"/".join(row.path): row for row in summary.ranges}


def adds_up(summary):
    gpu, seen, in_children = summary["gpu"], {()}, Counter()
    for row in summary["ranges"]:
        path = tuple(row["path"])
        assert path[:-1] in seen and path not in seen
        seen.add(path)
        in_children[path[:-1]] += row["gpu_ns"]
    for row in summary["ranges"]:
        assert row["gpu_ns"] == row["gpu_self_ns"] + in_children[tuple(row["path"])]
        assert 0 <= row["gpu_busy_in_steps_ns"] <= row["gpu_busy_ns"] <= min(row["gpu_ns"], gpu["busy_ns"])
        assert 0 <= row["cpu_self_ns"] <= row["cpu_ns"]
    unattributed = gpu["unattributed"].values()
    assert in_children[()] + sum(amount["ns"] for amount in unattributed) == gpu["ns"]
    attributed = sum(row["gpu_events"] for row in summary["ranges"] if len(row["path"]) == 1)
    assert attributed + sum(amount["events"] for amount in unattributed) == gpu["events"]
