"""AMD's runtime, which lists a graph's nodes breadth first and not as they were made."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rangesvc.gpu._driver import COMMON_NODE_TYPES, Census, Driver, DriverError, Pointer, memory_map

_OLDEST = (5, 7)  # 5.2 numbers the node types differently
_SPARE_ROOM = 256
_FEW_NODES = 64  # up to here, a scan for each new node is cheaper than one sort

_Handles = NDArray[np.uintp]


class KernelParams(ctypes.Structure):
    """hipKernelNodeParams."""

    _fields_ = (
        ("blockDim", ctypes.c_uint * 3),
        ("extra", Pointer),
        ("func", Pointer),
        ("gridDim", ctypes.c_uint * 3),
        ("kernelParams", Pointer),
        ("sharedMemBytes", ctypes.c_uint),
    )


def _shared_length(first: _Handles, second: _Handles) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    index = int(differs.argmax()) if length else 0
    return index if length and differs[index] else length


class _Listings(Census):
    """Compares each listing with the one before."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._ages: dict[int, int] = {}
        self._latest: _Handles = np.empty(0, np.uintp)
        self._spare: _Handles = np.empty(0, np.uintp)

    def count(self, graph: int) -> int:
        known = len(self._ages)
        count = self._list(graph, known)
        if count > known:
            for node in self._newcomers(self._latest[:known], self._spare[:count]):
                self._ages[node] = known
            if len(self._ages) != count:
                raise DriverError("nodes left the graph during its capture")
            self._latest, self._spare = self._spare, self._latest
        return count

    def _list(self, graph: int, known: int) -> int:
        """HIP sorts the graph even for a count, so offer room enough and ask once."""
        room = known + _SPARE_ROOM
        while True:
            if len(self._spare) < room:
                self._spare = np.empty(2 * room, np.uintp)
            count = self._driver.list_nodes(graph, self._spare.ctypes.data, room)
            if count < room:
                return count
            room = self._driver.node_count(graph) + _SPARE_ROOM

    def _newcomers(self, before: _Handles, now: _Handles) -> list[int]:
        """Old nodes keep their order as a rule, so a new one is where the listings part."""
        found: list[int] = []
        while len(now) > len(before):
            shared = _shared_length(before, now)
            before, now = before[shared:], now[shared:]
            if not len(before):
                return [*found, *now.tolist()]
            if len(now) - len(before) > _FEW_NODES or int(now[0]) in self._ages:
                return [*found, *np.setdiff1d(now, before, assume_unique=True).tolist()]
            found.append(int(now[0]))
            now = now[1:]
        return found

    def ages(self, nodes: list[int], edges: list[tuple[int, int]]) -> Sequence[int]:
        if self._ages.keys() != set(nodes):
            raise DriverError("nodes left the graph during its capture")
        return [self._ages[node] for node in nodes]


class Hip(Driver):
    vendor = "hip"
    node_types: ClassVar = {**COMMON_NODE_TYPES, 12: "memcpy", 13: "memcpy", 14: "batch_mem_op"}
    names_kernels = True

    @staticmethod
    def candidates() -> list[str]:
        names = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"]
        return [*names, os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", names[0])]

    def __init__(self, library: str) -> None:
        super().__init__(library)
        self._take_error = self._bind("hipGetLastError", 0, ctypes.c_int)
        number = ctypes.c_int()
        self._bind("hipRuntimeGetVersion", 1)(ctypes.byref(number))
        major, minor = divmod(number.value // 100_000, 100)
        self.version = f"{major}.{minor}"
        if (major, minor) < _OLDEST:
            raise OSError(f"{library} is HIP {self.version}: update to ROCm 5.7 or later")
        self._get_info = self._bind("hipStreamGetCaptureInfo_v2", 6)
        self._get_nodes = self._bind("hipGraphGetNodes", 3)
        self._get_edges = self._bind("hipGraphGetEdges", 4)
        self._get_type = self._bind("hipGraphNodeGetType", 2)
        self._get_params = self._bind("hipGraphKernelNodeGetParams", 2)
        self._stub_name = self._bind("hipKernelNameRefByPtr", 2, ctypes.c_char_p)
        self._function_name = self._bind("hipKernelNameRef", 1, ctypes.c_char_p)

    def _check(self, status: int, function: Any, arguments: object) -> int:
        if status:
            self._take_error()  # or the program's check after its next launch would raise it
        return super()._check(status, function, arguments)

    def census(self) -> Census:
        return _Listings(self)

    def _capture_info(self, stream: int, status: object, capture: object, graph: object) -> None:
        self._get_info(stream, status, capture, graph, None, None)

    def _list_edges(self, graph: int, sources: object, targets: object, size: ctypes.c_size_t) -> None:
        self._get_edges(graph, sources, targets, ctypes.byref(size))

    def _launch_of(self, node: int) -> tuple[int | None, list[int], list[int]]:
        params = KernelParams()
        self._get_params(node, ctypes.byref(params))
        return params.func, params.gridDim[:], params.blockDim[:]

    def _name_of(self, function: int | None, stream: int) -> bytes | None:
        """`function` is a host stub or a hipFunction_t. hipKernelNameRef crashes on a stub, which is code."""
        if not function:
            return None
        name: bytes | None = self._stub_name(function, stream)
        if name is None and not any(function in span for span in self._code):
            name = self._function_name(function)
        return name

    @cached_property
    def _code(self) -> list[range]:
        """The addresses of executable memory. Each capture has a driver object of its own."""
        fields = (line.split(maxsplit=2) for line in memory_map())
        return [range(*(int(end, 16) for end in span.split("-"))) for span, mode, _ in fields if "x" in mode]
