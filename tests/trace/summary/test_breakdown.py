"""Compute, communication and idle time, against a count of every nanosecond and against HTA."""

from collections import defaultdict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc.trace.attribution._attribute import attribute
from rangesvc.trace.model._paths import ROOT
from rangesvc.trace.model._timeline import Calls, Slices, Stream, Thread, Timeline, Work, WorkKind
from rangesvc.trace.readers import read
from rangesvc.trace.summary import is_communication
from rangesvc.trace.summary.budget import Owners, Periods
from rangesvc.trace.summary.metrics import Facts, Rollup, breakdown

EPOCH = 1_700_000_000_000_000_001  # more digits than a float holds
KEYS = ("compute_ns", "communication_ns", "exposed_communication_ns", "idle_ns")
KINDS = {
    "gemm": WorkKind.KERNEL,
    "ncclDevKernel_AllGather": WorkKind.KERNEL,
    "replay": WorkKind.GRAPH,
    "Memcpy": WorkKind.COPY,
    "Memset": WorkKind.MEMSET,
}
COMPUTE, COMMUNICATION = ("gemm", "replay"), ("ncclDevKernel_AllGather",)
RANGES = {"a": (0, 300), "b": (100, 200), "c": (200, 300), "d": (300, 400)}
#: When each path is open, for the hundred nanoseconds that follow.
OPEN_FROM = {"a": 0, "a/b": 100, "a/c": 200, "d": 300, "": 400}
STREAMS = [Stream(0, 7, device=0), Stream(5, 8, device=0), Stream(1, 7, device=1), Stream(2, 7)]
GPU_OF_STREAM = [0, 0, 1, 2]

Piece = namedtuple("Piece", "name path start ns stream placed", defaults=(0, True))


def launched_at(pieces):
    return [OPEN_FROM[piece.path] + 1 + index for index, piece in enumerate(pieces)]


def split(pieces):
    names, launches = [*KINDS, *RANGES], launched_at(pieces)
    starts, ends = zip(*RANGES.values(), strict=True)
    slices = Slices(name=range(len(KINDS), len(names)), thread=[0] * len(RANGES), start=starts, end=ends)
    work = Work(
        kind=[KINDS[piece.name] for piece in pieces],
        name=[names.index(piece.name) for piece in pieces],
        stream=[piece.stream for piece in pieces],
        start=[EPOCH + piece.start for piece in pieces],
        end=[EPOCH + piece.start + piece.ns for piece in pieces],
        launch=range(len(pieces)),
    )
    calls = Calls(name=[0] * len(pieces), thread=[0] * len(pieces), start=launches, end=launches)
    result = attribute(Timeline("made", "test", names, [Thread(1, 1)], STREAMS, slices, calls, work))
    placed = np.array([piece.placed for piece in pieces], dtype=bool)
    columns = breakdown.measure(
        Facts(result, Rollup(result.paths), placed, np.zeros(0, dtype=np.int64), Owners(), Periods())
    )
    return {
        "/".join(result.paths.names(path)): tuple(columns[key][path] for key in KEYS)
        for path in range(len(result.paths))
    }


def moments(pieces, names=KINDS):
    return {
        (GPU_OF_STREAM[piece.stream], moment)
        for piece in pieces
        if piece.name in names
        for moment in range(piece.start, piece.start + piece.ns)
    }


def slow_split(pieces, path):
    in_order = sorted(zip(pieces, launched_at(pieces), strict=True), key=lambda at: (at[0].start, at[1]))
    placed = [piece for piece, _ in in_order if piece.placed]
    own = [piece for piece in placed if piece.path.startswith(path)]
    on_gpu = defaultdict(list)
    for piece in placed:
        on_gpu[GPU_OF_STREAM[piece.stream]].append(piece)
    busy = moments(placed)
    idle = sum(
        next(piece for piece in work if piece.start > moment).path.startswith(path)
        for gpu, work in on_gpu.items()
        for moment in range(work[0].start, work[-1].start)
        if (gpu, moment) not in busy
    )
    communication = moments(own, COMMUNICATION)
    return len(moments(own, COMPUTE)), len(communication), len(communication - moments(placed, COMPUTE)), idle


any_piece = st.builds(
    Piece,
    name=st.sampled_from([*KINDS, "gemm", *COMMUNICATION]),
    path=st.sampled_from(list(OPEN_FROM)),
    start=st.integers(0, 40),
    ns=st.integers(0, 12),
    stream=st.sampled_from([0, 0, 1, 1, 2, 3]),
    placed=st.sampled_from([True, True, True, False]),
)


@given(st.lists(any_piece, max_size=20))
def test_every_range_has_the_figures_that_counting_each_nanosecond_gives(pieces):
    assert split(pieces) == {path: slow_split(pieces, path) for path in OPEN_FROM}


def test_compute_from_another_range_hides_communication_but_only_on_the_same_gpu():
    collective = Piece("ncclDevKernel_AllGather", "d", 0, 10)
    assert split([collective, Piece("gemm", "a", 4, 20, stream=1)])["d"] == (0, 10, 4, 0)
    assert split([collective, Piece("gemm", "a", 4, 20, stream=2)])["d"] == (0, 10, 10, 0)


def test_a_gap_belongs_to_the_range_whose_work_ends_it():
    result = split([Piece("gemm", "d", 0, 10), Piece("Memcpy", "a/b", 17, 1)])
    assert (result["d"], result["a/b"], result["a"]) == ((10, 0, 0, 0), (0, 0, 0, 7), (0, 0, 0, 7))


@pytest.mark.parametrize(
    "name",
    [
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
        "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)",
        "_Z24ncclDevKernel_AllReduceP11ncclDevComm",
        "void rccl_main_kernel<false>(ncclDevComm*)",
        "mscclKernel_Sum_half_LL",
        "hcom_allReduce__123_0_1",
        "HcclAllGather",
        "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)",
        "void deep_ep::internode::dispatch<false>()",
        "void (anonymous namespace)::multimem_all_reduce_kernel<float, 16>()",
        "void dpsk::ep::internode::dispatch<false, 8>(int4*)",
        "void primus_turbo::deep_ep::intranode::combine<hip_bfloat16, 8>(int*) [clone .kd]",
        "std::enable_if<(((8)>(0))), void>::type outer::ncclDevKernel_Reduce<8>(int)",
        "_ZN4dpsk2ep9internode8dispatchILb0EEEvPv",
        "_ZN12primus_turbo7deep_ep9intranode7combineIDF16bLi8",
        "nccl:send 0->1",
        "gloo:all_reduce",
        "nccl:_all_gather_base",
        "c10d::allreduce_",
        "MPI_Allreduce",
        "DDP.wait",
    ],
)
def test_collectives_are_communication(name):
    assert is_communication(name)


@pytest.mark.parametrize(
    "name",
    [
        "triton_poi_fused_all_reduce_wait_tensor_0",
        "void at::native::reduce_kernel<512, 1>()",
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>()",
        "void softmax<WarpAllReduce>(ncclWork*)",
        "void cutlass::Kernel<deep_ep::Config>(dpsk::ep::Buffer*)",
        "_ZN7cutlass6KernelIN7deep_ep6ConfigEEEvv",
        "_Z4gemmN7deep_ep6BufferE",
        "void dpsk::gemm::fp8_kernel<128>()",
        "void not_deep_ep::scale()",
        "prepare for nccl_init",
        "BroadcastTo",
        "cccl::sort",
        "DistributedDataParallel.forward",
        "gloomy",
    ],
)
def test_names_that_only_resemble_a_collective_are_not(name):
    assert not is_communication(name)


# HolisticTraceAnalysis 0.5.0 with `include_last_profiler_step=True`: compute, communication and idle in
# microseconds, and the percentage of communication that compute overlaps.
HTA_FIGURES = {0: (210_320, 396_199, 675_191, 14.95), 1: (271_973, 379_053, 651_136, 19.93)}


@pytest.mark.parametrize("rank", HTA_FIGURES)
def test_real_nccl_traces_agree_with_holistic_trace_analysis(shared_traces, rank):
    result = attribute(read(shared_traces / "kineto-nvidia" / f"nccl_rank{rank}.json.gz"))
    columns = breakdown.measure(
        Facts(
            result,
            Rollup(result.paths),
            result.timeline.work.start > 0,
            np.zeros(0, dtype=np.int64),
            Owners(),
            Periods(),
        )
    )
    compute, communication, exposed, idle = (columns[key][ROOT] for key in KEYS)
    *microseconds, overlap = HTA_FIGURES[rank]
    assert [compute, communication, idle] == [1000 * each for each in microseconds]
    assert round(100 * (1 - exposed / communication), 2) == overlap
