"""Which files are one process, which processes are ranks, and what the summary says it assumed."""

import json
import os
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesvc.trace import load, summarise
from rangesvc.trace.attribution import attribute
from rangesvc.trace.readers import read
from rangesvc.trace.summary import build_summary, counted_steps, job_ranks
from tests.trace.summaries import merge
from tests.trace.vendor_traces import write_tables

STEP_US = 2000


def event(category, name, start, duration, pid, tid=None, **args):
    place = {"pid": pid, "tid": pid if tid is None else tid}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "ts": 10**6 + start,
        "dur": duration,
        **place,
        "args": args,
    }


def training(pid=100, first=0, start=None, work=600, gpu=0):
    """Three steps, each with a kernel of `work` microseconds."""
    events = []
    for at in range(3):
        began = STEP_US * at + (STEP_US * first if start is None else start)
        link = {"correlation": 1000 * pid + first + at}
        events += [
            event("user_annotation", f"ProfilerStep#{first + at}", began, STEP_US, pid),
            event("cuda_runtime", "cudaLaunchKernel", began + 5, 2 + work // 100, pid, **link),
            event("kernel", "gemm", began + 30, work, gpu, 7, **link),
        ]
    return events


def loading(pid):
    return [event("user_annotation", "decode", 0, 900_000, pid)]


def save(path, events, rank=None, **top_level):
    path.parent.mkdir(exist_ok=True)
    if rank is not None:
        top_level["distributedInfo"] = {"rank": rank}
    path.write_text(json.dumps({"schemaVersion": 1, **top_level, "traceEvents": events}))
    return path


def job(*paths):
    return summarise(paths, jobs=1)


def test_files_that_follow_one_another_are_windows_of_one_rank(tmp_path):
    for window, work in enumerate([600, 600, 1500]):
        save(tmp_path / f"node_1_100.17{window}.pt.trace.json", training(first=20 * window, work=work))
    summary = job(tmp_path)
    assert job_ranks(summary) == ([0], [0, 0, 0])
    assert (summary.straggler, summary.ranges[0].ranks) == (None, None)
    assert summary.assumptions == [
        "Consecutive files with one pid count as windows of one process: 3 of pid 100 on node_1."
    ]


@pytest.mark.parametrize(
    ("names", "second"),
    [
        (("a.json", "b.json"), training(first=20, start=1000)),  # at the same time
        (("a.json", "b.json"), training(start=10**6)),  # the same steps again
        (("a_100.1.pt.trace.json", "b_100.2.pt.trace.json"), training(first=20)),
        (("a/trace.json", "b/trace.json"), training(first=20)),
    ],
)
def test_runs_or_hosts_that_only_share_a_pid_are_not_windows(tmp_path, names, second):
    summary = job(save(tmp_path / names[0], training()), save(tmp_path / names[1], second))
    assert job_ranks(summary).numbers == [0, 1]
    assert summary.assumptions[0].startswith("No process states its rank")


def test_a_window_from_before_the_process_joined_its_job_takes_its_rank(tmp_path):
    save(tmp_path / "a.json", training())
    save(tmp_path / "b.json", training(first=20), rank=3)
    assert job_ranks(job(tmp_path)).of_source == [3, 3]


@pytest.mark.parametrize(("ranks", "helper_rank"), [((0, 1), None), ((0, 1), 1), ((None, None), None)])
def test_a_helper_is_in_the_sums_but_is_no_rank_and_has_no_budget(tmp_path, ranks, helper_rank):
    save(tmp_path / "a.json", loading(50), helper_rank)
    save(tmp_path / "b.json", training(100), ranks[0])
    save(tmp_path / "c.json", training(101), ranks[1])
    summary = job(tmp_path)
    assert job_ranks(summary) == ([0, 1], [None, 0, 1])
    decode = summary.ranges[0]
    assert (decode.cpu_ns, decode.by_rank.rank, decode.ranks) == (900_000_000, [], None)
    budget = summary.budget
    assert sum(budget.period_ns) == sum(sum(share.ns) for share in budget.shares) == 6 * STEP_US * 1000
    assert "not counted as a rank" in summary.assumptions[-1] and "pid 50" in summary.assumptions[-1]

    saved = tmp_path / "summary.json"
    saved.write_bytes(msgspec.json.encode(summary))
    assert job(saved) == summary


def test_the_steps_of_a_front_end_are_not_the_jobs(tmp_path):
    save(tmp_path / "front.json", training(50, work=1900))
    save(tmp_path / "rank0.json", training(100))
    summary = job(tmp_path)
    assert (
        {summary.steps[index].source for index in counted_steps(summary)} == set(summary.budget.source) == {1}
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_share_the_rank_that_it_inherits(tmp_path):
    program = (
        "import os, rangesvc\n"
        "with rangesvc.annotate('serve'):\n"
        "    if os.fork() == 0:\n"
        "        with rangesvc.annotate('decode'): pass\n"
        "    else:\n"
        "        os.wait(); print(os.getpid())\n"
    )
    variables = {"RANK": "2", "RANGE_BACKEND": "trace", "RANGE_OUTPUT": str(tmp_path / "{pid}.json")}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, check=True
    )
    parent, child = sorted(job(tmp_path).sources, key=lambda source: source.pid != int(done.stdout))
    assert (parent.job_rank, parent.host, child.rank, child.job_rank) == (2, os.uname().nodename, 2, None)


def test_each_process_of_a_merged_trace_is_a_rank_with_its_own_gpu(tmp_path):
    # The header came from one part, and both hosts call their GPU 0.
    merged = save(tmp_path / "merged.json", training(101, work=1500) + training(100), rank=0)
    summary = job(merged)
    assert [(source.pid, source.job_rank) for source in summary.sources] == [(100, 0), (101, 1)]
    assert summary.ranges[0].by_rank.gpu_ns == [1_800_000, 4_500_000]
    assert [sum(share.ns) for share in summary.budget.shares if share.kind == "compute"] == [6_300_000]
    assert load(merged).summary() == summary


def test_a_merged_trace_can_name_its_ranks_in_the_names_of_its_processes(tmp_path):
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"python (rank {rank})"}}
        for pid, rank in [(100, 5), (101, 4)]
    ]
    summary = job(save(tmp_path / "merged.json", names + training(100) + training(101, gpu=1)))
    assert (job_ranks(summary).of_source, summary.assumptions) == ([5, 4], [])


def test_the_rank_of_a_file_goes_to_its_one_process_that_works(tmp_path):
    summary = job(save(tmp_path / "rank3.json", loading(99) + training(100)))
    assert job_ranks(summary).of_source == [None, 3]


@pytest.mark.parametrize(
    ("pids", "parts", "merged_as", "left_out"),
    [
        ((100, 101), 2, lambda rank: {}, "merged.json"),
        ((100, 101), 2, lambda rank: {"pid": rank + 10, "start": 77}, "merged.json"),
        ((100, 100), 2, lambda rank: {}, "merged.json"),
        ((100, 101), 1, lambda rank: {}, "part0.json"),
    ],
)
def test_a_merged_trace_beside_its_parts_counts_once(tmp_path, pids, parts, merged_as, left_out):
    ranks = [{"pid": pid, "gpu": rank, "work": 600 + 100 * rank} for rank, pid in enumerate(pids)]
    for rank in range(parts):
        save(tmp_path / f"part{rank}.json", training(**ranks[rank]), rank)
    save(
        tmp_path / "merged.json", [e for rank in range(2) for e in training(**ranks[rank] | merged_as(rank))]
    )
    summary = job(tmp_path)
    assert (summary.gpu.ns, job_ranks(summary).numbers) == (3_900_000, [0, 1])
    assert summary.assumptions[-1].endswith(f"{left_out}.")


def test_ranks_with_the_same_times_are_not_taken_for_copies(tmp_path):
    for rank in range(3):
        save(tmp_path / f"{rank}.json", training(), rank)
    summary = job(tmp_path)
    assert (job_ranks(summary).numbers, summary.assumptions) == ([0, 1, 2], [])


def test_a_browsers_processes_are_not_ranks(tmp_path):
    events = [event("toplevel", "RunTask", 0, 100 * pid, pid) for pid in (1, 2, 9)]
    (tmp_path / "chrome.json").write_text(json.dumps(events))
    summary = job(tmp_path)
    assert (job_ranks(summary).numbers, summary.straggler, summary.assumptions) == ([0], None, [])


def test_two_hosts_gpus_are_never_one(tmp_path):
    header = "Kind,Agent_Id,Queue_Id,Thread_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp"
    for host, start in [("left", 10**9), ("right", 10**14)]:
        (tmp_path / host).mkdir()
        row = f"KERNEL_DISPATCH,Agent 2,1,41,gemm,1,{start},{start + 500}"
        (tmp_path / host / "41_kernel_trace.csv").write_text(f"{header}\n{row}\n")
    summary = job(tmp_path)
    assert [(each.host, each.pid, each.job_rank) for each in summary.sources] == [
        ("left", 41, 0),
        ("right", 41, 1),
    ]
    assert (summary.gpu.idle_ns, summary.budget.period_ns) == (0, [500, 500])


def test_the_tracks_of_a_device_are_no_process(tmp_path):
    labels = [
        {"ph": "M", "name": "process_labels", "pid": pid, "args": {"labels": label}}
        for pid, label in [(1, "CPU"), (1, "GPU 1"), (17, "MTIA 17")]
    ]
    on_device = [event("device_events", "copy", 10, 5, 17)]
    summary = job(save(tmp_path / "trace.json", labels + training(1) + on_device))
    assert ([source.pid for source in summary.sources], summary.assumptions) == ([1], [])


def test_nsight_systems_gives_each_process_its_host_rank_and_work(tmp_path):
    def global_id(pid, tid=0):
        return 1 << 48 | pid << 24 | tid

    path = write_tables(
        tmp_path / "job.sqlite",
        StringIds=("id value", [(1, "gemm")]),
        TARGET_INFO_SYSTEM_ENV=("name value", [("Hostname", "node7"), ("CpuCores", "8")]),
        MPI_RANKS=("globalTid rank", [(global_id(10, 10), 9), (global_id(11, 11), 8)]),
        NVTX_EVENTS=(
            "start end eventType text globalTid",
            [
                (100, 900, 59, name, global_id(pid, pid))
                for pid, name in [(10, "step"), (11, "step"), (12, "load")]
            ],
        ),
        CUPTI_ACTIVITY_KIND_KERNEL=(
            "start end globalPid deviceId streamId correlationId demangledName",
            [(200, 300, global_id(10), 0, 7, 1, 1), (200, 700, global_id(11), 0, 7, 1, 1)],
        ),
    )
    summary = job(path)
    assert [(each.host, each.pid, each.job_rank) for each in summary.sources] == [
        ("node7", 10, 9),
        ("node7", 11, 8),
        ("node7", 12, None),
    ]
    assert [share.ns for share in summary.budget.shares if share.kind == "compute"] == [[100, 500]]


def test_a_rocpd_database_gives_each_process_its_host(tmp_path):
    path = write_tables(
        tmp_path / "merged.db",
        processes=("guid pid hostname", [("a", 5, "left"), ("b", 5, "right")]),
        kernels=(
            "guid pid start end stack_id name stream_id queue_id agent_abs_index",
            [("a", 5, 100, 200, 1, "gemm", 1, 1, 2), ("b", 5, 9000, 9100, 1, "gemm", 1, 1, 2)],
        ),
    )
    summary = job(path)
    assert [(each.host, each.pid) for each in summary.sources] == [("left", 5), ("right", 5)]
    assert (job_ranks(summary).numbers, summary.gpu.idle_ns) == ([0, 1], 0)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 1900)), min_size=2, max_size=4), st.randoms())
def test_splitting_a_file_keeps_its_sums(tmp_path_factory, processes, random):
    events = [e for at, (gpu, work) in enumerate(processes) for e in training(100 + at, work=work, gpu=gpu)]
    random.shuffle(events)
    path = save(tmp_path_factory.mktemp("split") / "merged.json", events[3:])  # some work loses its launch

    def sums(summary):
        rows = {row.path: (row.count, row.cpu_ns, row.gpu_events, row.gpu_ns) for row in summary.ranges}
        return rows, summary.gpu.ns, summary.gpu.unattributed, summary.gpu.kernels

    assert sums(job(path)) == sums(merge([build_summary(attribute(read(path)))]))
