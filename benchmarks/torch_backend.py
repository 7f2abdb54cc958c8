"""A range on the torch backend, beside torch's own `record_function`."""

import contextlib

from benchmarks import harness
from rangesvc import annotate

STATEMENTS = {"peer": "with record_function('a'): pass", "ours": "with annotate('a'): pass"}


def measure(recording):
    from torch.profiler import profile, record_function

    namespace = {"record_function": record_function, "annotate": annotate}
    with profile() if recording else contextlib.nullcontext():
        return harness.cost_ns(STATEMENTS, namespace, rounds=40, number=200)


def _cells(backend, recording, target):
    costs = harness.in_child(measure, recording, env={"RANGE_BACKEND": backend})
    return harness.comparison(costs["peer"], costs["ours"], target)


def report():
    harness.print_table(
        "A range in torch.profiler",
        ["case", "`record_function`, ns", "rangesvc, ns", "ratio", "target"],
        [
            ("idle, `auto`", lambda: _cells("auto", False, 30)),
            ("idle, `torch`", lambda: _cells("torch", False, 30)),
            ("recorded", lambda: _cells("auto", True, 2)),
        ],
    )
