"""The process's one service: which backends are in use, and the slow paths that the core calls."""

from __future__ import annotations

import atexit
import os
import sys
from _thread import RLock

from rangesvc import _core, _registry, _settings
from rangesvc._activity import clean_text, name_of
from rangesvc._annotator import ActivityAnnotator
from rangesvc._imports import is_installed, when_imported
from rangesvc._rank import current_rank
from rangesvc._route import Essential, Route, is_listening, report_failure, tell
from rangesvc._tasks import running_task_spans
from rangesvc._warn import from_signal_handler, warn_once
from rangesvc._window import StepWindow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import ModuleType
    from typing import Any

    from rangesvc._settings import Backend, Settings

    # What was asked for, what it was made from, and the instance.
    Chosen = list[tuple[Backend, tuple[object, ...], ActivityAnnotator]]

_UNSET: Any = object()

_lock = RLock()
_current: Settings | None = None  # None until the variables are read, at the first range or configure()
_active = False
_graph_hooks_wanted = False
_chosen: Chosen = []
_extras: list[ActivityAnnotator] = []
_routes: list[Route] = []  # the current one, and earlier ones with a range still open
_misuse = {"double_start": 0, "double_end": 0}
_misuse_lock = RLock()
window = StepWindow()


def _read_settings(overridden: Iterable[str] = ()) -> Settings:
    if _current is not None:
        return _current
    settings, problems = _settings.from_environment()
    for problem in problems:
        if not settings.disable and not any(problem.startswith(f"RANGE_{k.upper()}=") for k in overridden):
            warn_once(problem, problem)
    return settings


def _choose(settings: Settings, strict: bool) -> Chosen:
    chosen: Chosen = []
    for wanted in _registry.resolve(settings):
        key = (wanted, _registry.arguments_for(wanted, settings))
        try:
            kept = [entry for entry in _chosen if entry[:2] == key]
            chosen += kept or [(*key, _registry.create(wanted, settings))]
        except Exception as error:
            if strict:
                _close_unused(made for asked, _, made in chosen if made is not asked)
                raise
            warn_once(("missing", str(wanted)), f"RANGE_BACKEND: {wanted} is not in use: {error}")
    return chosen


def _install(settings: Settings, chosen: Chosen) -> None:
    global _current, _chosen, _active
    backends = [entry[2] for entry in chosen]
    route = Route(backends + ([] if settings.disable else _extras), settings, _retire)
    _routes.append(route)
    try:
        route.install()
    except (ValueError, TypeError):
        _retire(route)
        raise
    _current, _chosen, _active = settings, chosen, True
    window.apply(settings.steps, backends)
    if settings.graphs and not settings.disable:
        _want_graph_hooks()


def _want_graph_hooks() -> None:
    global _graph_hooks_wanted
    if not _graph_hooks_wanted:
        _graph_hooks_wanted = True
        when_imported("torch.cuda.graphs", _install_graph_hooks)


def _install_graph_hooks(module: ModuleType) -> None:
    from rangesvc.torch import _graph_hooks

    _graph_hooks.install(module)


def attach_to_torch() -> None:
    """Call this once, when the whole range API is loaded. It imports no torch."""
    when_imported("torch._dynamo", _install_compiler_rules)
    if not _settings.disabled_by_environment():
        when_imported("torch.autograd.profiler", _install_profiler_hooks)


def _install_profiler_hooks(module: ModuleType) -> None:
    from rangesvc.torch import _profiler

    _profiler.install(module)


def _install_compiler_rules(module: ModuleType) -> None:
    from rangesvc.torch import _compile

    _compile.install()


def follow_torch_profiler() -> None:
    """Add the torch backend to `auto` as a recording starts, and take it out as that stops."""
    with _lock:
        settings = _current
        if _active and settings and "auto" in settings.backend and "torch" not in settings.backend:
            chosen = [entry for entry in _chosen if entry[0] != "torch"]
            try:
                if "torch" in _registry.resolve(settings):
                    chosen.append(("torch", (), _registry.create("torch", settings)))
                _install(settings, chosen)
            except ValueError as error:
                warn_once("torch.profiler", f"torch.profiler gets no ranges: {error}")


def takes_part() -> bool:
    """Whether neither `disable` nor `ranks` leaves this process out."""
    activate()
    settings = _read_settings()
    return not settings.disable and (settings.ranks is None or settings.selects(current_rank()))


def graphs_file() -> str | None:
    """The template of the graphs file's path, if capture mode is on in this process."""
    return _read_settings().graphs if takes_part() else None


def _retire(route: Route) -> None:
    with _lock:
        if route in _routes:
            _routes.remove(route)
            _close_unused(route.backends)


def _close_unused(backends: Iterable[ActivityAnnotator]) -> None:
    for backend in backends:
        if not any(backend is used for route in _routes for used in route.backends):
            window.release(backend)
            tell(backend, "close")


def configure(
    *,
    backend: Backend | Iterable[Backend] | None = _UNSET,
    output: str | os.PathLike[str] | None = _UNSET,
    disable: bool | None = _UNSET,
    steps: str | range | tuple[int, int | None] | None = _UNSET,
    ranks: str | int | Iterable[int] | None = _UNSET,
    include: str | Iterable[str] | None = _UNSET,
    exclude: str | Iterable[str] | None = _UNSET,
    highlight: str | Iterable[str] | None = _UNSET,
    graphs: str | os.PathLike[str] | None = _UNSET,
    roctx_library: str | os.PathLike[str] | None = _UNSET,
) -> None:
    """Override the `RANGE_*` variables. A keyword left out keeps its value, and None restores the default.

    A bad value raises ValueError, and a missing library ImportError or OSError; then nothing changes.
    Ranges that are open end on the backends where they began.
    """
    given = {name: value for name, value in locals().items() if value is not _UNSET}
    with _lock:
        before = _read_settings(given)
        settings = before.changed(given)
        settings.disable |= before.disable
        # A backend that a variable named, and that this call leaves alone, only ever warns.
        _install(
            settings, _choose(settings, strict=bool({"backend", "output", "roctx_library"} & set(given)))
        )


def status() -> dict[str, Any]:
    """The backends in use, the libraries that they loaded, and counts of misuse."""
    activate()
    with _lock:
        backends = [entry[2] for entry in _chosen]
        return {
            "backends": [_registry.name_of(backend) for backend in backends],
            "libraries": [library for backend in backends for library in backend.libraries],
            "misuse": dict(_misuse),
            "disabled": _read_settings().disable,
            "collecting": window.is_open and any(map(is_listening, backends)),
            "rank": current_rank(),
        }


def add_extra(backend: ActivityAnnotator) -> None:
    """Use `backend` beside whatever is configured, now or later."""
    with _lock:
        activate()
        _extras.append(backend)
        try:
            _install(_read_settings(), _chosen)
        except ValueError:
            _extras.pop()
            raise


def keep_extra(backend: ActivityAnnotator) -> None:
    """Like `add_extra` at import: the variables stay unread until the first range."""
    _extras.append(backend)


def remove_extra(backend: ActivityAnnotator) -> None:
    with _lock:
        activate()
        _extras.remove(backend)
        _install(_read_settings(), _chosen)


# The core calls the functions from here to `reduce_scope` by name.


def activate() -> None:
    if _active:
        return
    with _lock:
        if not _active:
            settings = _read_settings()
            try:
                _install(settings, _choose(settings, strict=False))
            except Exception as error:
                warn_once("activate", f"no ranges are recorded: {error}")
                _install(settings, [])


def absorb(culprit: ActivityAnnotator | None, error: BaseException) -> bool:
    """Warn of an error inside a range's call. Return False if it is the program's own, from a signal."""
    if isinstance(error, (KeyboardInterrupt, SystemExit)) and _on_main_thread():
        return False
    if from_signal_handler(error):
        return False
    if culprit is None:
        warn_once("internal", f"a range was lost to {type(error).__name__}: {clean_text(error)}")
    else:
        report_failure(culprit, error)
    return True


def _on_main_thread() -> bool:
    import threading

    return threading.current_thread() is threading.main_thread()


def misuse(kind: str, scope: _core.Scope) -> _core.Scope:
    """Count a misuse, and return its mark."""
    with _misuse_lock:
        _misuse[kind.replace(" ", "_")] += 1
    message = kind if scope.message is None else f"{kind}: {name_of(scope)}"
    return _core.annotate(Essential(message), "red", scope.domain)


def _is_disabled() -> bool:
    return _settings.disabled_by_environment() if _current is None else _current.disable


def backward_scope(scope: _core.Scope, backward: object) -> object:
    if not backward or _is_disabled() or not is_installed("torch"):
        return scope
    from rangesvc.torch._backward import BackwardScope

    return BackwardScope(scope)


def decorate(scope: _core.Scope, target: object) -> object:
    if _is_disabled():
        return target
    from rangesvc import _decorator

    return _decorator.decorate(scope, target)


def freeze_args(args: Any) -> tuple[object, ...] | None:
    try:
        return tuple(part for key, value in dict(args).items() for part in (key, value))
    except Exception:
        warn_once("args", f"`args` must be a mapping, not {type(args).__name__}; it is ignored")
        return None


def reduce_scope(scope: _core.Scope) -> tuple[object, ...]:
    fields = (scope.message, scope.color, scope.domain, scope.category, scope.payload)
    return restore_scope, (fields, {"args": scope.args})


def restore_scope(fields: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    """Users' pickles name this function, so it keeps its name and place."""
    return _core.annotate(*fields, **keywords)


def _after_fork() -> None:
    global _lock, _misuse_lock, _active, _chosen
    _lock, _misuse_lock, _active, _chosen = RLock(), RLock(), False, []
    _routes.clear()
    _misuse.update(dict.fromkeys(_misuse, 0))
    window.after_fork()
    _core.after_fork()


def _at_exit() -> None:
    """Leave the vendors balanced. A recorder stays, to the interpreter's last moment."""
    if not _active:
        return
    _core.unwind()
    with _lock:
        lasting = [entry for entry in _chosen if entry[0] == "trace"]
        _extras.clear()
        _install(_read_settings(), lasting)
        for route in _routes[:-1]:
            _routes.remove(route)
            _close_unused(backend for backend in route.backends if backend.name != "trace")


_core.connect(sys.modules[__name__], running_task_spans)
os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
# The other variables wait for the first range, but by then torch may have begun a capture.
if os.environ.get("RANGE_GRAPHS", "").strip() and not _settings.disabled_by_environment():
    _want_graph_hooks()
