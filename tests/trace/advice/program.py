"""A simulated host and GPU, whose steps are written as a trace."""

import json
from contextlib import contextmanager

LAUNCH = 5


class Program:
    """Writes what Kineto would record. Times are in microseconds."""

    def __init__(self, launch="cudaLaunchKernel"):
        self.events, self.host, self.gpu, self.tid, self.launch = [], 1000, 0, 1, launch

    def add(self, cat, name, start, end, **args):
        pid, tid = (0, 7) if cat in ("kernel", "gpu_memcpy") else (1, self.tid)
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": start, "dur": end - start, "args": args})

    @contextmanager
    def inside(self, name, cat="user_annotation", **args):
        self.add(cat, name, self.host, self.host, **args)
        event = self.events[-1]
        yield
        event["dur"] = self.host - event["ts"]

    def call(self, name, work=None, us=0, cat="kernel", waits=False, grid=1):
        correlation, start = len(self.events) + 1, self.host
        self.host += LAUNCH
        if work:
            began = max(self.gpu, start)
            self.gpu = began + us
            self.add(cat, work, began, self.gpu, correlation=correlation, grid=[grid, 1, 1], block=[1, 1, 1])
        if waits:
            self.host = max(self.host, self.gpu)
        self.add("cuda_runtime", name, start, self.host, correlation=correlation)

    def ops(self, count, us=10, name="aten::add", kernel="add", grid=1, dims=1):
        for _ in range(count):
            with self.inside(name, "cpu_op", **{"Input Dims": [[dims]]}):
                self.host += 50 - LAUNCH
                self.call(self.launch, kernel, us, grid=grid)

    def item(self):
        with self.inside("aten::item", "cpu_op"), self.inside("aten::_local_scalar_dense", "cpu_op"):
            self.call("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pinned)", 1, "gpu_memcpy")
            self.call("cudaStreamSynchronize", waits=True)


def write(folder, body, launch="cudaLaunchKernel", name="trace.json", steps=5):
    program = Program(launch)
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            body(program, number)
    path = folder / name
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": program.events}))
    return path
