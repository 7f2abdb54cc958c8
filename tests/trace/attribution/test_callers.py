"""Backward in a trace with no flows and no steps, as Nsight Systems writes."""

from rangesvc.trace.attribution import attribute
from rangesvc.trace.model import Calls, Slices, Stream, Thread, Timeline, Work
from rangesvc.trace.summary import build_summary

MAIN, AUTOGRAD, SAVER, OTHER_AUTOGRAD, OTHER_PROCESS = range(5)
THREADS = [Thread(1, 1), Thread(1, 2, autograd=True), Thread(1, 3), Thread(1, 4, autograd=True), Thread(2, 5)]


def summary_of(ranges, launches):
    """Each launch is autograd's, of a kernel of 10 ns that starts at once."""
    names, threads, starts, ends = zip(*ranges, strict=True)
    slices = Slices(name=range(1, len(names) + 1), thread=threads, start=starts, end=ends)
    zeros = [0] * len(launches)
    calls = Calls(name=zeros, thread=[AUTOGRAD] * len(zeros), start=launches, end=launches)
    work = Work(name=zeros, stream=zeros, start=calls.start, end=calls.start + 10, launch=range(len(zeros)))
    timeline = Timeline("made", "test", ["gemm", *names], THREADS, [Stream(0, 7)], slices, calls, work)
    return build_summary(attribute(timeline))


def test_the_caller_is_the_only_thread_with_a_range_open_at_each_launch():
    ranges = [("backward", MAIN, 100, 300), ("save", SAVER, 200, 400)]
    ranges += [("hook", OTHER_AUTOGRAD, 100, 500), ("elsewhere", OTHER_PROCESS, 100, 500)]
    summary = summary_of(ranges, [110, 150, 250, 350, 450])
    assert {row.path[-1]: row.gpu_ns for row in summary.ranges if row.gpu_ns} == {"backward": 20, "save": 10}
    assert {reason: amount.ns for reason, amount in summary.gpu.unattributed.items()} == {
        "launched by autograd for an unknown thread": 20
    }
    starved = {share.path: share.ns for share in summary.budget.shares if share.kind == "starved"}
    assert starved == {("backward",): [80], ("save",): [90], (): [180]}


def test_autograds_own_ranges_go_below_the_callers():
    summary = summary_of([("backward", MAIN, 100, 300), ("hook", AUTOGRAD, 140, 200)], [150])
    assert [(row.path, row.gpu_ns) for row in summary.ranges] == [
        (("backward",), 10),
        (("backward", "hook"), 10),
    ]
