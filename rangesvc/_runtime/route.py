"""A set of backends and filters, in the form that the core calls."""

from __future__ import annotations

from rangesvc import _core
from rangesvc._runtime.activity import AMBER, activity_of, clean_text
from rangesvc._runtime.annotator import Activity, ActivityAnnotator
from rangesvc._runtime.registry import name_of
from rangesvc._util import raise_if_interruption, warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from rangesvc._runtime.settings import Settings

_PYTHON, _NATIVE, _RECORDER, _COLLECTOR = range(4)  # SinkKind in sink.h
_CALLS = ("push", "pop", "start", "end", "mark")


class Essential(str):
    """A message that no filter drops."""

    __slots__ = ()


class Collector(ActivityAnnotator):
    """A backend of our own that needs more than a vendor is told.

    Every range comes as `start(activity, continued, parent_handle)` and `end(activity, handle, discarded)`.
    """


def report_failure(backend: ActivityAnnotator, error: BaseException) -> None:
    name = name_of(backend)
    warn_once(
        ("failed", name),
        f"the backend {name} failed with {type(error).__name__}: {clean_text(error)}. "
        "Some of its ranges may be missing; further failures are not reported.",
    )


def tell(backend: ActivityAnnotator, method: str, *arguments: object) -> None:
    try:
        getattr(backend, method)(*arguments)
    except Exception as error:
        raise_if_interruption(error)
        report_failure(backend, error)


def is_listening(backend: ActivityAnnotator) -> bool:
    """Whether a range begun now would be passed to `backend`, the window of steps aside."""
    return backend.listening and (backend._gate is None or backend._gate[0][backend._gate[1]])


def _supplies(backend: ActivityAnnotator, method: str) -> bool:
    return getattr(getattr(backend, method), "__func__", None) is not getattr(ActivityAnnotator, method)


def _describe(backend: ActivityAnnotator) -> tuple[Any, ...]:
    calls: list[Any]
    if isinstance(recorder := getattr(backend, "recorder", None), _core.Recorder):
        kind, calls = _RECORDER, [recorder] * len(_CALLS)
    elif backend.native is not None:
        kind, calls = _NATIVE, [backend.native.get(name, 0) for name in _CALLS]
    else:
        kind = _COLLECTOR if isinstance(backend, Collector) else _PYTHON
        calls = [getattr(backend, name) for name in _CALLS]
        if not (_supplies(backend, "push") and _supplies(backend, "pop")):
            calls[:2] = None, None
    return backend, kind, backend.stack_per_domain, tuple(calls), *(backend._gate or ())


def _matcher(globs: tuple[str, ...]) -> Callable[[Activity], bool] | None:
    if not globs:
        return None
    import fnmatch
    import re

    match = re.compile("|".join(map(fnmatch.translate, globs))).match

    def matches(activity: Activity) -> bool:
        name, domain = activity.name, activity.domain
        # Names such as "layers[0]" are typed as they appear, though a glob reads brackets otherwise.
        return name in globs or bool(match(name) or (domain is not None and match(f"{domain}:{name}")))

    return matches


class Route:
    def __init__(
        self,
        backends: Sequence[ActivityAnnotator],
        settings: Settings,
        on_drained: Callable[[Route], None],
    ) -> None:
        self.backends = tuple(backends)
        sinks = tuple(_describe(backend) for backend in backends if backend.listening)
        self._sinks = sinks
        self._preparers = [(sink[0], sink[1] in (_NATIVE, _RECORDER)) for sink in sinks]
        self._include = _matcher(settings.include)
        self._exclude = _matcher(settings.exclude)
        self._highlight = _matcher(settings.highlight)
        self._on_drained = on_drained

    def install(self) -> None:
        _core.install(self, self._prepare, self._sinks)

    def _drops(self, activity: Activity) -> bool:
        if self._include and not self._include(activity):
            return True
        return self._exclude is not None and self._exclude(activity)

    def _prepare(self, scope: _core.Scope) -> tuple[Any, ...]:
        """Each sink's arguments or None, and then the domain. The core trusts this shape."""
        activity = activity_of(scope)
        if type(scope.message) is not Essential and not scope._is_always:
            if (self._include or self._exclude) and self._drops(activity):
                return (*[None] * len(self._preparers), activity.domain)
            if self._highlight and self._highlight(activity):
                activity.color = AMBER
        prepared: list[Any] = []
        for backend, needs_bytes in self._preparers:
            try:
                arguments = backend.prepare(activity)
                if arguments is not None and (
                    type(arguments) is not tuple or (type(arguments[0]) is not bytes and needs_bytes)
                ):
                    raise TypeError("prepare() must return None or a tuple, of bytes for native functions")
            except Exception as error:
                raise_if_interruption(error)
                report_failure(backend, error)
                arguments = None
            prepared.append(arguments)
        return (*prepared, activity.domain)

    def counter(self, name: object, value: Any) -> None:
        text = clean_text(name)
        if self._drops(Activity(text)):
            return
        try:
            number = value.__index__() if isinstance(value, int) else float(value)
        except Exception as error:
            raise_if_interruption(error)
            warn_once("counter", f"the counter {text!r} was given {type(value).__name__}, not a number")
            return
        for backend, _ in self._preparers:
            tell(backend, "counter", text, number)

    def drained(self) -> None:
        """The core calls this once the route is replaced and its last range has ended."""
        self._on_drained(self)
