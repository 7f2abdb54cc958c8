import gzip
import sqlite3
from contextlib import closing

import pytest

from rangesvc.trace.attribution._attribute import attribute
from rangesvc.trace.model._timeline import NONE, SliceKind, TraceError, WorkKind
from rangesvc.trace.readers import read
from tests.trace.vendor_traces import work_paths, write_tables
from tests.witnesses import nsight

PROGRAM = """
    import threading, time, nvtx, rangesvc
    for _ in rangesvc.steps(range(2)):
        with rangesvc.annotate("forward"):
            time.sleep(0.001)
    rangesvc.start("elsewhere")
    thread = threading.Thread(target=rangesvc.stop, args=("elsewhere",))
    thread.start()
    thread.join()
    nvtx.push_range("unclosed")
    with rangesvc.annotate("last"):
        time.sleep(0.001)
"""


def tid(pid, thread):
    return 1 << 48 | pid << 24 | thread


@pytest.fixture
def export(tmp_path):
    """Two processes that use the same correlation ids, in a file with an awkward name."""
    ranges = [
        (0, 100, 59, "step", tid(5, 5), 7),
        (10, 20, 59, "FSDP::gather, op_id = 2", tid(5, 5), None),
        (11, 19, 59, "aten::mm, seq = 1, op_id = 3, sizes = [[2]]", tid(5, 5), None),
        (50, 60, 59, "autograd::engine::evaluate_function: MmBackward0, op_id = 9", tid(5, 8), None),
        (0, 100, 59, "other rank", tid(6, 6), None),
    ]
    calls = [(12, 13, tid(5, 5), 1, 1), (12, 13, tid(6, 6), 1, 1), (51, 52, tid(5, 8), 2, 1)]
    kernels = [(200, 210, tid(5, 0), 1, 2), (200, 220, tid(6, 0), 1, 2), (220, 230, tid(6, 0), 2, 2)]
    return write_tables(
        tmp_path / "a b?#%41'.sqlite",
        StringIds=("id value", [(1, "cudaLaunchKernel_v7000"), (2, "gemm")]),
        NVTX_EVENTS=("start end eventType text globalTid int64Value", ranges),
        CUPTI_ACTIVITY_KIND_RUNTIME=("start end globalTid correlationId nameId", calls),
        CUPTI_ACTIVITY_KIND_KERNEL=("start end globalPid correlationId shortName", kernels),
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE=("start end globalPid correlationId", [(300, 400, tid(5, 0), 2)]),
    )


def test_work_goes_to_the_ranges_of_its_own_process(export):
    timeline = read(export)
    assert work_paths(timeline) == ["step/FSDP::gather", "other rank", "", "step"]
    assert work_paths(timeline, ops=True)[0] == "step/FSDP::gather/aten::mm"
    assert timeline.work.kind[-1] == WorkKind.GRAPH
    assert timeline.names[timeline.calls.name[0]] == "cudaLaunchKernel"
    assert timeline.slices.step[0] == 7


def test_a_database_with_a_live_log_is_read_whole_and_left_alone(export):
    with closing(sqlite3.connect(export)) as writer:
        writer.executescript("PRAGMA journal_mode=WAL; DELETE FROM CUPTI_ACTIVITY_KIND_GRAPH_TRACE")
        before = {path: path.stat().st_mtime_ns for path in export.parent.iterdir()}
        assert len(read(export).work) == 3
        assert {path: path.stat().st_mtime_ns for path in export.parent.iterdir()} == before
    read(export)
    assert list(export.parent.iterdir()) == [export]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_database_that_is_cut_short_is_refused(export, pack):
    whole = pack(export.read_bytes())
    export.write_bytes(whole[: len(whole) - len(whole) // 4])
    with pytest.raises(TraceError, match="sqlite: "):
        read(export)


def test_another_database_is_refused(tmp_path):
    with pytest.raises(TraceError, match="neither"):
        read(write_tables(tmp_path / "shop.db", regions=("name", [("north",)])))


def test_a_real_report_and_its_export_give_the_ranges(nsys, run_python, tmp_path, monkeypatch):
    run_python(PROGRAM, prefix=nsight.command(nsys, env={"PYTHONPATH": nsight.__file__.split("/tests/")[0]}))
    timeline = read(tmp_path / "report.sqlite")
    slices = timeline.slices
    row = {timeline.names[name]: index for index, name in enumerate(slices.name)}
    assert slices.step[attribute(timeline).steps].tolist() == [0, 1]
    assert slices.kind[row["elsewhere"]] == SliceKind.SPAN
    assert slices.end_thread[row["elsewhere"]] not in (NONE, slices.thread[row["elsewhere"]])
    assert slices.unfinished.nonzero()[0].tolist() == [row["unclosed"]]
    assert slices.end[row["elsewhere"]] < slices.start[row["unclosed"]] < slices.start[row["last"]]

    monkeypatch.setenv("PATH", str(nsys.parent))
    assert read(tmp_path / "report.nsys-rep").slices.start.tolist() == slices.start.tolist()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TraceError, match="nsys export"):
        read(tmp_path / "report.nsys-rep")


def test_the_samples_have_the_launches_that_they_are_known_to(shared_traces):
    work = read(shared_traces / "nsys/h100_2gpu_nvtx.sqlite.gz").work
    launches = work.launch[work.kind == WorkKind.KERNEL]
    assert (len(launches), (launches == NONE).sum()) == (3442, 1810)
    timeline = read(shared_traces / "nsys/graph_launch_2025_5.sqlite.gz")
    replays = timeline.work.launch[timeline.work.kind == WorkKind.GRAPH]
    assert {timeline.names[name] for name in timeline.calls.name[replays]} == {"cudaGraphLaunch"}
