"""Ranges round Inductor's kernel calls, named by the module path that a kernel's operators share.

Inductor reorders and fuses a graph's nodes, so ranges inside the graph would enclose the wrong kernels.
These are written into the wrapper code instead, once the kernels and their order are settled.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node

from rangesvc._util import warn_once
from rangesvc.torch import compat
from rangesvc.torch.compile._fx_cursor import Cursor, Names, route
from rangesvc.torch.compile._fx_paths import Path, common_path, node_paths

# These caches ignore module names: they would serve one model's names to another, or code with none.
_NO_GRAPH_CACHE = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
_NO_AUTOGRAD_CACHE = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
_patching = threading.RLock()
_running = threading.local()


def compile_with_inductor(
    gm: GraphModule, example_inputs: list[Any], mode: str | None, options: Mapping[str, Any]
) -> Any:
    if not compat.has("inductor"):
        return gm.forward
    settings = {**compat.mode_options(mode or "default"), **options}
    if not compat.has("inductor ranges"):
        return compat.compile_fx(gm, example_inputs, config_patches=settings)
    settings.update(_NO_GRAPH_CACHE)
    with compat.patch_autograd_config(_NO_AUTOGRAD_CACHE):
        return compat.compile_fx(gm, example_inputs, inner_compile=_compile_graph, config_patches=settings)


def move(kept: int, names: Names) -> None:
    """Called by the generated code."""
    if cursor := getattr(_running, "cursor", None):  # Inductor also runs that code to time it
        cursor.move(kept, names)


def _run(call: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
    outer = getattr(_running, "cursor", None)
    cursor = _running.cursor = Cursor()
    try:
        return call(inputs)
    finally:
        cursor.close()
        _running.cursor = outer


def _compile_graph(gm: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Any:
    with _patching, _Labeller(gm, bool(options.get("is_backward"))).attached():
        compiled: Any = compat.compile_fx_inner(gm, example_inputs, **options)
    if getattr(compiled, "current_callable", None):
        compiled.current_callable = partial(_run, compiled.current_callable)
    return compiled


class _Labeller:
    """Follows Inductor's scheduler through one graph."""

    def __init__(self, gm: GraphModule, backward: bool) -> None:
        self._gm = gm
        self._backward = backward
        self._paths: dict[Node, Path] = {}
        self._here: Path = ()

    @contextmanager
    def attached(self) -> Iterator[None]:
        with (
            self._replacing("generate_graph", self._generate_graph),
            self._replacing("generate_partition", self._generate_partition),
            self._replacing("begin_node", self._begin_node),
            self._replacing("flush_cpu_kernel", self._flush_cpu_kernel),
        ):
            yield

    def _replacing(self, key: str, method: Callable[..., Any]) -> Any:
        owner, name = compat.home(key)
        original = getattr(owner, name)

        def replacement(*args: Any) -> Any:
            return method(original, *args) if self._is_our_graph() else original(*args)

        return patch.object(owner, name, replacement)

    def _is_our_graph(self) -> bool:
        """Subgraphs and other threads' graphs pass through the same methods."""
        if getattr(compat.V.graph, "module", None) is not self._gm:
            return False
        if compat.V.graph.cpp_wrapper or compat.V.graph.fx_wrapper:
            warn_once("inductor wrapper", "kernels get no ranges with Inductor's cpp_wrapper or fx_wrapper")
            return False
        return True

    def _generate_graph(self, original: Callable[..., Any], scheduler: Any) -> Any:
        self._paths = node_paths(self._gm.graph, self._backward)
        compat.V.graph.wrapper_code.header.writeline(f"from {__name__} import move as rangesvc_move")
        return original(scheduler)

    def _generate_partition(self, original: Callable[..., Any], scheduler: Any, nodes: Any) -> None:
        original(scheduler, nodes)
        self._move_to(())  # the next partition may be a CUDA graph's replay, which runs none of our calls

    def _begin_node(self, original: Callable[..., Any], scheduler: Any, node: Any) -> None:
        original(scheduler, node)
        device = node.get_device()
        if isinstance(node, compat.NopNode):
            return
        if device is not None:
            is_loop = not (node.is_extern() or node.is_template())
            if is_loop and isinstance(scheduler.get_backend(device), compat.CppScheduling):
                return  # it joins other loops in a kernel, whose call is written by `flush`
            scheduler.flush()  # Inductor is about to, and the waiting kernel must precede this node's range
        self._move_to(self._shared_path([node]))

    def _flush_cpu_kernel(self, original: Callable[..., Any], backend: Any) -> None:
        if nodes := backend.kernel_group.scheduled_nodes:
            self._move_to(self._shared_path(nodes))
        original(backend)

    def _shared_path(self, nodes: Sequence[Any]) -> Path:
        parts = [part for node in nodes for part in node.get_nodes() if part.node is not None]
        return common_path(
            self._paths[origin] for part in parts for origin in _operators(part) if origin in self._paths
        )

    def _move_to(self, path: Path) -> None:
        if path != self._here:
            wrapper: Any = compat.V.graph.wrapper_code
            wrapper.writeline(f"rangesvc_move{route(self._here, path)!a}")
            self._here = path


def _operators(part: Any) -> list[Node]:
    """The FX nodes whose work a scheduler node does. Its origins also hold those that shaped its inputs."""
    origins = list(part.node.get_origins())
    working = [node for node in origins if not getattr(node.target, "is_view", False)]
    if part.is_extern():  # a library's kernel has nothing fused into it
        working = [node for node in working if torch.Tag.pointwise not in getattr(node.target, "tags", ())]
    return working or origins
