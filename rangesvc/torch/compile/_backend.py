"""`torch.compile(model, backend="rangesvc")`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch.fx import GraphModule

from rangesvc.torch import compat
from rangesvc.torch.compile._fx import annotate_graph


def compile_with_ranges(
    gm: GraphModule,
    example_inputs: list[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`aot_eager`, or Inductor if `options` has `"inductor": True`, with ranges named after the modules."""
    settings = dict(options or {})
    if settings.pop("inductor", False):
        from rangesvc.torch.compile._inductor import compile_with_inductor

        return compile_with_inductor(gm, example_inputs, mode, settings)
    if mode or settings:
        raise ValueError('rangesvc: a mode and options are for Inductor. Add options={"inductor": True}')
    if not compat.has("compile backend"):
        return gm.forward
    return compat.aot_eager(gm, example_inputs, partial(_prepare, False), partial(_prepare, True))


def _prepare(backward: bool, gm: GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    compat.boxed_nop(gm, example_inputs)  # it replaces the code generator, to which the pass then adds
    annotate_graph(gm, backward=backward)
    forward = gm.forward

    def run(inputs: list[Any]) -> Any:
        return forward(inputs)

    setattr(run, compat.TAKES_A_LIST, True)
    return run
