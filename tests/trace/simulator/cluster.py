"""Hosts that launch work, GPUs that run it later, and collectives that end together. True times, in us."""

from contextlib import contextmanager
from typing import NamedTuple

COMPUTE_STREAM, COLLECTIVE_STREAM = 7, 20
LAUNCH_US = 6


class Event(NamedTuple):
    category: str
    name: str
    start: float
    end: float
    lane: int = 0  # a stream, or a thread: 0 is the main one
    link: int | None = None  # a launch's correlation, or a step's number


class Rank:
    def __init__(self, now, queue_depth):
        self.now = now  # where the host has got to
        self.events = []
        self.free = {COMPUTE_STREAM: 0, COLLECTIVE_STREAM: 0}
        self._queue_depth = queue_depth
        self._ends = []  # of all the work that it launched

    def launch(self, call="cudaLaunchKernel"):
        """The call blocks while the queue is full. Returns the earliest time at which the work can start."""
        began = self.now
        if len(self._ends) >= self._queue_depth:
            self.now = max(self.now, self._ends[-self._queue_depth])
        self.now += LAUNCH_US
        self.events.append(Event("cuda_runtime", call, began, self.now, link=len(self._ends) + 1))
        self.now += 1
        return self.now + 3

    def occupy(self, category, name, stream, start, end):
        self._ends.append(end)
        self.free[stream] = end + 1
        self.events.append(Event(category, name, start, end, stream, len(self._ends)))

    def kernel(self, name, us, category="kernel", call="cudaLaunchKernel"):
        start = max(self.launch(call), self.free[COMPUTE_STREAM])
        self.occupy(category, name, COMPUTE_STREAM, start, start + us)

    def copy(self, us):
        self.kernel("Memcpy HtoD (Pinned -> Device)", us, "gpu_memcpy", "cudaMemcpyAsync")

    def join_streams(self):
        self.free[COMPUTE_STREAM] = max(self.free.values())

    def synchronize(self):
        began, self.now = self.now, max(self.now, self.free[COMPUTE_STREAM]) + 4
        self.events.append(Event("cuda_runtime", "cudaStreamSynchronize", began, self.now))


@contextmanager
def annotate(ranks, name, step=None):
    starts = [rank.now for rank in ranks]
    for rank in ranks:
        rank.now += 1
    yield
    for rank, start in zip(ranks, starts, strict=True):
        rank.events.append(Event("user_annotation", name, start, rank.now + 1, link=step))
        rank.now += 2


def collective_on_gpus(ranks, name, us):
    """Each kernel starts once its inputs are computed, and spins until the last of them has started."""
    starts = [max(rank.launch(), *rank.free.values()) for rank in ranks]
    for rank, start in zip(ranks, starts, strict=True):
        rank.occupy("kernel", name, COLLECTIVE_STREAM, start, max(starts) + us)


def collective_on_hosts(ranks, us, worker_range=None):
    end = max(rank.now for rank in ranks) + us
    for rank in ranks:
        if worker_range:
            rank.events.append(Event("user_annotation", worker_range, rank.now, end, lane=1))
        rank.now = end
