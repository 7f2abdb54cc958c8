"""The program's signal handlers run in the middle of our code, and what they raise is the program's."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

_HAS_VARARGS = 4  # inspect.CO_VARARGS
_GREEN_LIBRARIES = ("gevent", "eventlet", "greenlet")  # they throw into whatever code is waiting


def raise_if_interruption(error: BaseException) -> None:
    """Call this in every `except` that could catch what a signal handler raised."""
    if (interruption := find_interruption(error)) is not None:
        raise interruption


def find_interruption(error: BaseException) -> BaseException | None:
    """`error` or its cause, if that came from outside the code that was running."""
    for candidate in (error, error.__cause__):  # Python and libraries wrap what they catch
        if candidate is not None and (_is_thrown_in(candidate) or _came_through_handler(candidate)):
            return candidate
    return None


def _is_thrown_in(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return False
    libraries = (kind.__module__.partition(".")[0] for kind in type(error).__mro__)
    return isinstance(error, (KeyboardInterrupt, SystemExit)) or any(n in _GREEN_LIBRARIES for n in libraries)


def _came_through_handler(error: BaseException) -> bool:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        is_ours = str(entry.tb_frame.f_globals.get("__name__")).startswith("rangesvc.")
        if not is_ours or entry.tb_frame.f_code.co_name == "__call__":  # which stands in for a held handler
            frames.append(entry.tb_frame)
        entry = entry.tb_next
    if not frames:
        return False
    # A handler may have uninstalled itself, or deleted its arguments, so either sign will do.
    installed = [_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()]
    return any(frame.f_code in installed or _was_called_as_handler(frame) for frame in frames)


def _code_of(handler: object) -> CodeType | None:
    handler = getattr(handler, "func", handler)  # a partial
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_called_as_handler(frame: FrameType) -> bool:
    """A handler is passed a signal's number, and then the frame that it interrupts."""
    code, variables = frame.f_code, frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _HAS_VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    pairs = zip(arguments, arguments[1:], strict=False)  # noqa: RUF007
    return frame.f_back is not None and any(type(a) is int and b is frame.f_back for a, b in pairs)
