"""Libraries that look through a decorator in ways that no wrapper can answer. This imports none of them."""

from __future__ import annotations

from functools import wraps
from types import FunctionType

from rangesvc._runtime.wrapper import WRAPPER_FILE
from rangesvc._util import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Classes that their library knows by exact type, and the attribute that holds the function to run.
FUNCTION_HOLDERS = {("_pytest.fixtures", "FixtureFunctionDefinition"): "_fixture_function"}


def _undecorated(function: Any) -> Any:
    while type(function) is FunctionType and function.__code__.co_filename == WRAPPER_FILE:
        function = function.__wrapped__  # type: ignore[attr-defined]
    return function


def _step_aside(owner: Any, name: str, position: int, keyword: str) -> None:
    """Have a compiler's entry point get the user's function: compiled code has no ranges."""
    original = getattr(owner, name)

    @wraps(original)
    def entry_point(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = _undecorated(kwargs[keyword])
        arguments = [_undecorated(value) if at == position else value for at, value in enumerate(args)]
        return original(*arguments, **kwargs)

    setattr(owner, name, entry_point)


def _attach_to_numba(numba: Any) -> None:
    """Its `__numba__` attribute is no use: `functools.wraps` would copy it, and hide the user's decorator."""
    _step_aside(numba.core.bytecode, "get_function_object", 0, "obj")
    _step_aside(numba.core.dispatcher.Dispatcher, "__init__", 1, "py_func")
    _step_aside(numba.core.caching.Cache, "__init__", 1, "py_func")


when_imported("numba", _attach_to_numba)
