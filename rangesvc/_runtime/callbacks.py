"""The slow paths of a range, which the core calls by name."""

from __future__ import annotations

import os
import sys
from _thread import get_native_id

from rangesvc import _core
from rangesvc._runtime import hooks
from rangesvc._runtime.activity import clean_text, name_of
from rangesvc._runtime.holding import SignalsHeld
from rangesvc._runtime.losses import count_lost
from rangesvc._runtime.reentry import may_reenter as may_reenter
from rangesvc._runtime.route import Essential, report_failure
from rangesvc._runtime.service import activate as activate
from rangesvc._runtime.service import count_misuse, is_disabled
from rangesvc._runtime.tasks import running_stack
from rangesvc._util import find_interruption, raise_if_interruption, warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rangesvc._runtime.annotator import ActivityAnnotator

_decorator: list[Any] = []  # its module, once it has been needed


def absorb(culprit: ActivityAnnotator | None, error: BaseException) -> BaseException | None:
    """Warn of an error inside a range's call, or return the program's own, for the core to raise."""
    if (interruption := find_interruption(error)) is not None and _on_main_thread():
        return interruption
    if culprit is None:
        count_lost("internal", f"a range was lost to {type(error).__name__}: {clean_text(error)}")
    else:
        report_failure(culprit, error)
    return None


def _on_main_thread() -> bool:
    if get_native_id() == os.getpid():  # gevent makes `threading` take each greenlet for a thread
        return True
    import threading

    return threading.current_thread() is threading.main_thread()


def misuse(kind: str, scope: _core.Scope) -> _core.Scope:
    """Count a misuse, and return its mark."""
    count_misuse(kind.replace(" ", "_"))
    message = kind if scope.message is None else f"{kind}: {name_of(scope)}"
    return _core.annotate(Essential(message), "red", scope.domain)


def backward_scope(scope: _core.Scope, backward: object) -> object:
    if backward and not is_disabled():
        for make in hooks.backward_scopes:
            if (made := make(scope)) is not None:
                return made
    return scope


def decorate(scope: _core.Scope, target: object) -> object:
    if is_disabled():
        return target
    if not _decorator:
        with SignalsHeld():
            from rangesvc._runtime import decorator
        _decorator.append(decorator)
    return _decorator[0].decorate(scope, target)


def swap_unhashable(key: object, span: _core.Span | None, stopping: bool) -> _core.Span | None:
    from rangesvc._runtime.unhashable import swap

    return swap(key, span, stopping)


def freeze_args(args: Any) -> tuple[object, ...] | None:
    try:
        return tuple(part for key, value in dict(args).items() for part in (key, value))
    except Exception as error:
        raise_if_interruption(error)
        warn_once("args", f"`args` must be a mapping, not {type(args).__name__}; it is ignored")
        return None


def reduce_scope(scope: _core.Scope) -> tuple[object, ...]:
    fields = (scope.message, scope.color, scope.domain, scope.category, scope.payload)
    return restore_scope, (fields, {"args": scope.args})


def restore_scope(fields: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    """Users' pickles name this function."""
    return _core.annotate(*fields, **keywords)


_core.connect(sys.modules[__name__], running_stack)
