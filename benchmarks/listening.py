"""What another library's range costs when rangesvc hears it, beside its own cost under a tool."""

from functools import partial

import nvtx

import rangesvc
from benchmarks import tools
from benchmarks.harness import comparison, cost_ns, fastest, in_child, print_table

STATEMENTS = {
    "`with nvtx.annotate`": 'with nvtx.annotate("a"): pass',
    "`push_range` and `pop_range`": 'nvtx.push_range("a"); nvtx.pop_range()',
    "`start_range` and `end_range`": 'nvtx.end_range(nvtx.start_range("a"))',
    "what `@nvtx.annotate` adds": "decorated(1)",
}


def nvtx_range(statement):
    def plain(x):
        return x

    rangesvc.status()
    namespace = {"nvtx": nvtx, "plain": plain, "decorated": nvtx.annotate("a")(plain)}
    baseline = "plain(1)" if "decorated" in statement else "pass"
    return cost_ns({"cost": statement}, namespace, baseline, rounds=50)["cost"]


def record_function():
    import torch

    statement = 'with record_function("a"): pass'
    return cost_ns({"cost": statement}, vars(torch.profiler), rounds=50, number=200)["cost"]


def row(label, peer, ours, measure, *arguments, target=None):
    """Listening changes a library for good, so each side has its own processes."""

    def cells():
        sides = {"peer": peer(), "ours": {**ours(), "RANGE_LISTEN": "nvtx,torch"}}
        trials = {side: partial(in_child, measure, *arguments, env=env) for side, env in sides.items()}
        return comparison(**fastest(trials, rounds=3), target=target)

    return label, cells


def report():
    tool = tools.null_nvtx_tool
    settings = {"recorded": tools.recorder, "to ROCTX": tools.real_roctx, "still under the tool": tool}
    rows = [
        row(f"{label}, {where}", tool, setting, nvtx_range, statement, target=1)
        for where, setting in settings.items()
        for label, statement in STATEMENTS.items()
    ]
    headings = ("case", "under a do-nothing NVTX tool, ns", "heard, ns", "cheaper by", "target")
    print_table("The nvtx package's ranges, with RANGE_LISTEN", headings, rows)
    headings = ("case", "with no profiler, ns", "heard, ns", "cheaper by", "target")
    print_table("record_function", headings, [row("recorded", dict, tools.recorder, record_function)])
