"""The little that capture mode asks of a GPU driver. Every call is a query that is legal in a capture."""

from __future__ import annotations

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

_ERRORS = {402: "a lossy query", 901: "the capture was invalidated", 906: "the default stream was used"}
_STATUS_ACTIVE, _STATUS_INVALIDATED = 1, 2

Pointer = ctypes.c_void_p


class DriverError(OSError):
    """The driver refused a query, or gave an answer that cannot be trusted."""


class Census(ABC):
    """Works out which nodes of a growing graph came first."""

    @abstractmethod
    def count(self, graph: int) -> int:
        """How many nodes the graph has now."""

    @abstractmethod
    def ages(self, nodes: list[int], edges: list[tuple[int, int]]) -> Sequence[int]:
        """For each node, a number below every count that included it, and below no other."""


class Driver(ABC):
    vendor: ClassVar[str]
    node_types: ClassVar[dict[int, str]]
    version: str
    names_kernels: bool

    def __init__(self, library: str) -> None:
        self.library = library
        self._dll = ctypes.CDLL(library)

    def _bind(self, name: str, pointers: int, result: Any = None) -> Any:
        """A function that takes pointers alone. Without `result` it returns a status, which is checked."""
        try:
            function: Any = self._dll[name]
        except AttributeError:
            raise OSError(f"{self.library} lacks {name}: update the driver") from None
        function.argtypes = [Pointer] * pointers
        if result is None:
            function.errcheck = self._check
        else:
            function.restype = result
        return function

    def _check(self, status: int, function: Any, arguments: object) -> int:
        if status:
            meaning = f" ({_ERRORS[status]})" if status in _ERRORS else ""
            raise DriverError(f"{function.__name__} returned error {status}{meaning}")
        return status

    def capture_of(self, stream: int) -> tuple[int, int] | None:
        """The id and the graph of the stream's capture, or None if it is not capturing."""
        status, capture, graph = ctypes.c_int(), ctypes.c_uint64(), Pointer()
        self._capture_info(stream, ctypes.byref(status), ctypes.byref(capture), ctypes.byref(graph))
        if status.value == _STATUS_INVALIDATED:
            raise DriverError("the capture was invalidated")
        return (capture.value, graph.value) if status.value == _STATUS_ACTIVE and graph.value else None

    def node_count(self, graph: int) -> int:
        return self.list_nodes(graph, None, 0)

    def list_nodes(self, graph: int, buffer: object, capacity: int) -> int:
        size = ctypes.c_size_t(capacity)
        self._get_nodes(graph, buffer, ctypes.byref(size))
        return size.value

    def nodes(self, graph: int) -> list[int]:
        handles = (Pointer * self.node_count(graph))()
        if handles:  # an array with no room is an error
            self.list_nodes(graph, handles, len(handles))
        return list(handles)

    def edges(self, graph: int) -> list[tuple[int, int]]:
        """Pairs of a node and one that waits for it."""
        size = ctypes.c_size_t()
        self._list_edges(graph, None, None, size)
        sources, targets = (Pointer * size.value)(), (Pointer * size.value)()
        if size.value:
            self._list_edges(graph, sources, targets, size)
        return list(zip(sources, targets, strict=True))

    def describe(self, nodes: Iterable[int], stream: int) -> list[dict[str, Any]]:
        """Each node's type, and a kernel's name, grid and block."""
        kind = ctypes.c_int()
        names: dict[object, str | None] = {}  # for one graph only: a handle is reused once its module unloads
        described = []
        for node in nodes:
            self._get_type(node, ctypes.byref(kind))
            entry: dict[str, Any] = {"type": self.node_types.get(kind.value, "unknown")}
            if entry["type"] == "kernel":
                function, grid, block = self._launch_of(node)
                if function not in names:
                    name = self._name_of(function, stream)
                    names[function] = name.decode(errors="backslashreplace") if name else None
                if names[function]:
                    entry["name"] = names[function]
                entry["grid"], entry["block"] = grid, block
            described.append(entry)
        return described

    _get_nodes: Any
    _get_type: Any

    @abstractmethod
    def census(self) -> Census: ...

    @abstractmethod
    def _capture_info(self, stream: int, status: object, capture: object, graph: object) -> None: ...

    @abstractmethod
    def _list_edges(self, graph: int, sources: object, targets: object, size: ctypes.c_size_t) -> None: ...

    @abstractmethod
    def _launch_of(self, node: int) -> tuple[Any, list[int], list[int]]:
        """A kernel node's function, grid and block."""

    @abstractmethod
    def _name_of(self, function: Any, stream: int) -> bytes | None: ...


# The numbers on which the vendors agree.
COMMON_NODE_TYPES = {
    0: "kernel",
    1: "memcpy",
    2: "memset",
    3: "host",
    4: "graph",
    5: "empty",
    6: "wait_event",
    7: "event_record",
    10: "mem_alloc",
    11: "mem_free",
}


def memory_map() -> list[str]:
    with open("/proc/self/maps", "rb") as lines:
        return os.fsdecode(lines.read()).splitlines()
