"""What capture mode adds outside a capture: to a range, and to a replay."""

import timeit
import types

import rangesvc
from benchmarks.harness import cost_ns, fastest, in_child, print_table
from rangesvc.graphs._marker import marker_for
from rangesvc.torch import _graph_hooks


def range_costs():
    timer = timeit.Timer('with annotate("a"): pass', globals={"annotate": rangesvc.annotate})

    def trial(graphs):
        rangesvc.configure(graphs=graphs)
        timer.timeit(10)  # a new configuration prepares each name again
        return timer.timeit(1000) * 1e6

    return fastest({"off": lambda: trial(None), "on": lambda: trial("graphs.json")}, rounds=300)


def empty_graph_class():
    """torch's `CUDAGraph` with no work in it, so that only the hook is timed."""
    methods = dict.fromkeys(("capture_begin", "capture_end", "replay", "reset"), lambda self: None)
    return type("CUDAGraph", (), methods)


def replay_costs():
    plain, hooked = empty_graph_class(), empty_graph_class()
    _graph_hooks.install(types.SimpleNamespace(CUDAGraph=hooked))
    hooked._rangesvc_marker = marker_for("g1")
    return cost_ns({"off": "plain.replay()", "on": "hooked.replay()"}, {"plain": plain(), "hooked": hooked()})


def range_row(env):
    off, on = in_child(range_costs, env=env).values()
    return [f"{off:,.0f}", f"{on:,.0f}", f"{on / off - 1:+.0%}", verdict("10%", on < 1.1 * off)]


def replay_row(env):
    off, on = in_child(replay_costs, env=env).values()
    return [f"{off:,.0f}", f"{on:,.0f}", f"{on - off:+,.0f} ns", verdict("2 us", on - off < 2000)]


def verdict(target, met):
    return f"{target}, {'met' if met else 'MISSED'}"


def report():
    print_table(
        "Capture mode, outside a capture",
        ["case", "off, ns", "on, ns", "added", "target"],
        [
            ("a range, no tool", lambda: range_row({})),
            ("a range, recorded", lambda: range_row({"RANGE_BACKEND": "trace"})),
            ("a replay, no tool", lambda: replay_row({})),
            ("a replay, recorded", lambda: replay_row({"RANGE_BACKEND": "trace"})),
        ],
    )
