"""Runs our code round a call of the program's, unseen by the compiler and whatever the call raises."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import Any

from torch.compiler import is_dynamo_compiling

from rangesvc import _core
from rangesvc._core import is_heard
from rangesvc._runtime import window
from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.torch.compat import passes_through, uncompiled
from rangesvc.torch.training._loop import loop

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Function = Callable[..., Any]


class Call:
    """One call. `end` runs even if `begin` was interrupted, so the state starts as the class's defaults."""

    raised: type[BaseException] | None = None
    _scope: _core.Scope | None = None
    has_loop = False

    def begin(self, args: Arguments, kwargs: Keywords) -> Arguments | None:
        """May change `kwargs`, and return other `args`."""
        raise NotImplementedError

    def end(self) -> None:
        if self.has_loop:
            loop.is_busy = False
        if self._scope is not None:
            _core.leave(self._scope)

    def open(self, scope: _core.Scope) -> None:
        """Open a range until `end`, unless the call is directly inside one of that name."""
        scopes = _core.open_scopes()
        if not scopes or type(name := scopes[-1].message) is not str or name != scope.message:
            self._scope = scope
            _core.enter(scope)

    def take_loop(self) -> bool:
        """Whether this call is one of the loop's own. If so, those inside it are not."""
        if loop.is_busy or loop.thread_id != get_ident():
            return False
        self.has_loop = loop.is_busy = True
        return True


def wrapped(original: Function, kind: type[Call]) -> Function:
    uncompiled(kind.begin)
    uncompiled(kind.end)

    @wraps(original)
    @passes_through
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # Outside the window of `RANGE_STEPS` nothing is heard, but the steps must be counted.
        if is_dynamo_compiling() or not (is_heard() or window.has_bounds or loop.is_under_way):
            return original(*args, **kwargs)
        call = kind()
        try:
            try:
                args = call.begin(args, kwargs) or args
            except Exception as error:
                _report(error)
            return original(*args, **kwargs)
        except BaseException as error:
            call.raised = type(error)
            raise
        finally:
            try:
                call.end()
            except Exception as error:
                _report(error)

    return wrapper


@uncompiled
def guarded(function: Function, *args: Any) -> None:
    try:
        function(*args)
    except Exception as error:
        _report(error)


@uncompiled
def _report(error: Exception) -> None:
    raise_if_interruption(error)
    warn_once("training", f"the training loop may lack ranges, because of {type(error).__name__}: {error}")
