"""How Dynamo sees a range as it traces. Import this only if torch has the "compiler rules" feature."""

from __future__ import annotations

from typing import Any

from rangesvc.torch import compat
from rangesvc.torch.compile import _stand_ins


class ScopeVariable(compat.NullContextVariable):  # type: ignore[misc]
    """Only a context that Dynamo knows can stay open across a graph break."""

    def enter(self, tx: Any) -> Any:
        return self

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        return args[0] if args else kwargs["func"]

    def python_type(self) -> type:
        return _stand_ins.SilentScope

    # After a graph break, Dynamo calls the function of this name to enter the context again.
    def module_name(self) -> str:
        return _stand_ins.__name__

    def fn_name(self) -> str:
        return "_annotate"


class StepVariable(ScopeVariable):
    def enter(self, tx: Any) -> Any:
        return compat.constant_variable(0)

    def fn_name(self) -> str:
        return "_step"
