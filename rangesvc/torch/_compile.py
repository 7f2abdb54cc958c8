"""Teaches Dynamo that annotations do nothing, so that it builds the graphs it would build without them.

Nothing here reads the configuration, so no guard depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._dynamo import trace_rules
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.ctx_manager import NullContextVariable

from rangesvc import _core, _runtime
from rangesvc._util import when_imported

# These run for real in frames that Dynamo leaves to Python, where it would try to compile them.
_NEVER_COMPILED = ("_runtime", "_util", "backends", "causal", "gpu", "graphs", "testing", "torch._profiler")


class _SilentScope:
    """What `annotate` gives in compiled code. It runs as Python round a graph break."""

    def __enter__(self) -> object:
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass

    def __call__(self, func: object) -> object:
        return func


class _SilentStep(_SilentScope):
    def __enter__(self) -> int:
        return 0


_SCOPE, _STEP = _SilentScope(), _SilentStep()


class _ScopeVariable(NullContextVariable):
    """Only a context that Dynamo knows can stay open across a graph break."""

    def enter(self, tx: Any) -> Any:
        return self

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        return args[0] if args else kwargs["func"]

    def python_type(self) -> type:
        return _SilentScope

    # After a graph break, Dynamo calls the function of this name to enter the context again.
    def module_name(self) -> str:
        return __name__

    def fn_name(self) -> str:
        return "_annotate"


class _StepVariable(_ScopeVariable):
    def enter(self, tx: Any) -> Any:
        return ConstantVariable.create(0)

    def fn_name(self) -> str:
        return "_step"


def _annotate(*args: Any, **kwargs: Any) -> object:
    is_bare_decorator = len(args) == 1 and (
        callable(args[0]) or isinstance(args[0], (classmethod, staticmethod, property))
    )
    return args[0] if is_bare_decorator else _SCOPE


def _step() -> object:
    return _STEP


def _each_item(iterable: Iterable[object]) -> Iterator[object]:
    return iter(iterable)


def _start_range(*args: Any, **kwargs: Any) -> object:
    return ...  # the handle that `end_range` ignores


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


_STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    _core.annotate: _annotate,
    _core.start_range: _start_range,
    _runtime.step: _step,
    _runtime.steps: _each_item,
    **dict.fromkeys((_core.mark, _core.counter, _core.push_range, _core.pop_range), _nothing),
    **dict.fromkeys((_core.end_range, _core.start, _core.stop, _runtime.progress), _nothing),
    # A decorator's wrapper calls these, so it needs no test for compilation on its fast path.
    **dict.fromkeys((_core.enter, _core.leave, _core.resume, _core.suspend), _nothing),
}


def _teach(kind: type, build: Callable[[Any, Any], Any]) -> None:
    """Have Dynamo call `build(builder, value)` for each object of exactly this type that it meets."""

    def wrap(builder: Any, value: object) -> Any:
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        return build(builder, value)

    for traces_numpy in (False, True):
        VariableBuilder._type_dispatch_impl(traces_numpy)[kind] = wrap


def _silence(kind: type, variable: type[_ScopeVariable] = _ScopeVariable) -> None:
    _teach(kind, lambda builder, _: variable(source=builder.source))


def see_through(proxy_class: type) -> None:
    """Have Dynamo trace the callable that a proxy stands for."""

    def build(builder: Any, proxy: Any) -> Any:
        return VariableBuilder(builder.tx, AttrSource(builder.source, "_range_target"))(proxy._range_target)

    _teach(proxy_class, build)


def install() -> None:
    for original, stand_in in _STAND_INS.items():
        torch.compiler.substitute_in_graph(original, skip_signature_check=True)(stand_in)
    _silence(_core.Scope)
    _silence(_SilentScope)
    _silence(_runtime.Step, _StepVariable)
    _silence(_SilentStep, _StepVariable)
    when_imported("rangesvc.torch._backward", lambda module: _silence(module.BackwardScope))
    for name in _NEVER_COMPILED:
        trace_rules.add(f"rangesvc.{name}")
    _core.set_compile_probe(torch._C._dynamo.eval_frame.get_eval_frame_callback)
