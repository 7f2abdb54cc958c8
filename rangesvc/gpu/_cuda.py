"""NVIDIA's driver. ctypes sees none of cuda.h's macros, so every suffix is spelt out."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import ClassVar

from rangesvc.gpu._driver import COMMON_NODE_TYPES, Census, Driver, DriverError, Pointer

_OLDEST = 12000
_WITH_NAMES_AND_EDGE_DATA = 12030
_EdgeData = ctypes.c_uint64  # CUgraphEdgeData, of which only the size matters


class KernelParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("func", Pointer),
        ("gridDimX", ctypes.c_uint * 3),
        ("blockDimX", ctypes.c_uint * 3),
        ("sharedMemBytes", ctypes.c_uint),
        ("kernelParams", Pointer),
        ("extra", Pointer),
        ("kern", Pointer),
        ("ctx", Pointer),
    )


class _Counts(Census):
    """CUDA lists nodes as they were made, so a count says it all."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def count(self, graph: int) -> int:
        return self._driver.node_count(graph)

    def ages(self, nodes: list[int], edges: list[tuple[int, int]]) -> Sequence[int]:
        # cuda.h promises no order, but a captured node can only wait for older ones.
        if any(source >= target for source, target in edges):
            raise DriverError("the driver does not list nodes in the order of their creation")
        return range(len(nodes))


class Cuda(Driver):
    vendor = "cuda"
    node_types: ClassVar = {**COMMON_NODE_TYPES, 12: "batch_mem_op", 13: "conditional"}

    @staticmethod
    def candidates() -> list[str]:
        return ["libcuda.so.1"]

    def __init__(self, library: str) -> None:
        super().__init__(library)
        number = ctypes.c_int()
        self._bind("cuDriverGetVersion", 1)(ctypes.byref(number))
        self.version = f"{number.value // 1000}.{number.value % 1000 // 10}"
        if number.value < _OLDEST:
            raise OSError(f"{library} is for CUDA {self.version}: update to a driver for CUDA 12 or later")
        self._has_edge_data = self.names_kernels = number.value >= _WITH_NAMES_AND_EDGE_DATA
        self._get_nodes = self._bind("cuGraphGetNodes", 3)
        self._get_type = self._bind("cuGraphNodeGetType", 2)
        self._get_params = self._bind("cuGraphKernelNodeGetParams_v2", 2)
        if self._has_edge_data:
            self._get_info = self._bind("cuStreamGetCaptureInfo_v3", 7)
            self._get_edges = self._bind("cuGraphGetEdges_v2", 5)
            self._function_name = self._bind("cuFuncGetName", 2)
            self._kernel_name = self._bind("cuKernelGetName", 2)
        else:
            self._get_info = self._bind("cuStreamGetCaptureInfo_v2", 6)
            self._get_edges = self._bind("cuGraphGetEdges", 4)

    def census(self) -> Census:
        return _Counts(self)

    def _capture_info(self, stream: int, status: object, capture: object, graph: object) -> None:
        unwanted = (None, None, None) if self._has_edge_data else (None, None)
        self._get_info(stream, status, capture, graph, *unwanted)

    def _list_edges(self, graph: int, sources: object, targets: object, size: ctypes.c_size_t) -> None:
        if self._has_edge_data:  # leaving the data out is error 402 after a programmatic launch
            data = None if sources is None else (_EdgeData * size.value)()
            self._get_edges(graph, sources, targets, data, ctypes.byref(size))
        else:
            self._get_edges(graph, sources, targets, ctypes.byref(size))

    def _launch_of(self, node: int) -> tuple[tuple[int | None, int | None], list[int], list[int]]:
        params = KernelParams()
        self._get_params(node, ctypes.byref(params))
        return (params.func, params.kern), params.gridDimX[:], params.blockDimX[:]

    def _name_of(self, function: tuple[int | None, int | None], stream: int) -> bytes | None:
        func, kern = function
        name = ctypes.c_char_p()
        if self.names_kernels and func:
            self._function_name(ctypes.byref(name), func)
        elif self.names_kernels and kern:
            self._kernel_name(ctypes.byref(name), kern)
        return name.value
