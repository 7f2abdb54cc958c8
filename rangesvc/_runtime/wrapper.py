"""Generates the Python function that stands in for a decorated one.

It has the original's own parameters. That is twice as cheap as `*args, **kwargs`, and a bad call to a
generator or a coroutine function still fails at the call.
"""

from __future__ import annotations

import sys
from functools import lru_cache, update_wrapper
from keyword import iskeyword
from types import CellType, CodeType, FunctionType

from rangesvc import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Awaitable, Callable
    from typing import Any

WRAPPER_FILE = "<rangesvc.annotate>"

# From `inspect`, which is slow to import.
_VARARGS, _VARKEYWORDS = 0x4, 0x8
_GENERATOR, _COROUTINE, _ITERABLE_COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200
_SUSPENDS = _GENERATOR | _COROUTINE | _ASYNC_GENERATOR

# In the templates, `$` becomes a prefix that no parameter has.
#
# Python raises KeyboardInterrupt as a call returns, so the call that opens a range is inside the `try`.
_FUNCTION_SOURCE = """
    def wrapper({parameters}):
        try:
            $enter($scope)
            return $target({arguments})
        finally:
            $leave($scope)
"""

# Unlike a call, unpacking cannot be interrupted before the span is stored.
_COROUTINE_SOURCE = """
    async def wrapper({parameters}):
        [$span] = $map($enter_span, [$scope])
        try:
            $body = $target({arguments})
            del ({names})
            return await $body
        finally:
            $leave_span($span)
"""

# Values pass through `box`, so that no variable keeps a batch alive while the generator is suspended.
# The outer `try` also covers the start of the inner `except`, where Python 3.10 can run a signal's handler.
# GeneratorExit is thrown in like any exception: the body decides what closing means.
_GENERATOR_SOURCE = """
    def wrapper({parameters}):
        $body = $target({arguments})
        del ({names})
        $advance, $box, $inner = $body.send, [None], None
        while True:
            try:
                try:
                    $resume($scope, $inner)
                    $box.append($advance($box.pop()))
                except $StopIteration as $stop:
                    $leave($scope)
                    return $stop.value
            except $BaseException:
                $leave($scope)
                raise
            $inner = $suspend($scope)
            try:
                $box.append((yield $box.pop()))
                $advance = $body.send
            except $BaseException as $error:
                $advance, $box = $body.throw, [$error]
"""

_ASYNC_GENERATOR_SOURCE = """
    async def wrapper({parameters}):
        $body = $target({arguments})
        del ({names})
        $box, $inner = [$first_step($body)], None
        while True:
            try:
                try:
                    $resume($scope, $inner, True)
                    $box.append(await $box.pop())
                except $StopAsyncIteration:
                    $leave($scope)
                    return
            except $BaseException:
                $leave($scope)
                raise
            $inner = $suspend($scope)
            try:
                $box.append($body.asend((yield $box.pop())))
            except $BaseException as $error:
                $box = [$body.athrow($error)]
"""

_SOURCES = {
    0: _FUNCTION_SOURCE,
    _COROUTINE: _COROUTINE_SOURCE,
    _GENERATOR: _GENERATOR_SOURCE,
    _ASYNC_GENERATOR: _ASYNC_GENERATOR_SOURCE,
}


def _first_step(body: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start `body` unseen by the event loop, which would otherwise close it and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(None, None if hooks.finalizer is None else lambda _: None)
        return body.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


# These go in the closure, builtins too: the globals are the user's, and may hide any name.
_HELPERS = {
    "enter": _core.enter,
    "leave": _core.leave,
    "enter_span": _core.enter_span,
    "leave_span": _core.leave_span,
    "resume": _core.resume,
    "suspend": _core.suspend,
    "first_step": _first_step,
    "map": map,
    "BaseException": BaseException,
    "StopIteration": StopIteration,
    "StopAsyncIteration": StopAsyncIteration,
}


def _parameters(code: CodeType) -> tuple[str, ...] | None:
    """The parameter list as a `def` has it, less the defaults, or None if no `def` could have it."""
    named = code.co_argcount + code.co_kwonlyargcount
    stars = [star for star, flag in (("*", _VARARGS), ("**", _VARKEYWORDS)) if code.co_flags & flag]
    names = code.co_varnames[: named + len(stars)]
    if len(set(names)) < len(names) or not all(name.isidentifier() and not iskeyword(name) for name in names):
        return None
    starred = {star: star + name for star, name in zip(stars, names[named:], strict=True)}
    parameters = list(names[: code.co_argcount])
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    if "*" in starred or code.co_kwonlyargcount:
        parameters += [starred.get("*", "*"), *names[code.co_argcount : named]]
    if "**" in starred:
        parameters.append(starred["**"])
    return tuple(parameters)


def _arguments(parameters: tuple[str, ...]) -> list[str]:
    """The arguments that pass every parameter on."""
    arguments, by_keyword = [], False
    for parameter in parameters:
        if parameter.startswith("*"):
            by_keyword = True
        elif by_keyword:
            parameter = f"{parameter}={parameter}"
        if parameter not in ("/", "*"):
            arguments.append(parameter)
    return arguments


@lru_cache(maxsize=1024)
def _compile(kind: int, parameters: tuple[str, ...]) -> tuple[CodeType, str]:
    """Return the wrapper's code and the prefix of its own names."""
    names = [parameter.lstrip("*") for parameter in parameters if parameter not in ("/", "*")]
    prefix = "_range_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    enclosed = ", ".join(f"${name}=None" for name in ("scope", "target", *_HELPERS))
    wrapper = _SOURCES[kind].format(
        parameters=", ".join(parameters), arguments=", ".join(_arguments(parameters)), names=", ".join(names)
    )
    source = f"def factory({enclosed}):{wrapper}    return wrapper".replace("$", prefix)
    namespace: dict[str, Any] = {}
    exec(compile(source, WRAPPER_FILE, "exec", dont_inherit=True), namespace)
    return namespace["factory"]().__code__, prefix


def _flags(target: object) -> int:
    if hasattr(type(target), "__numba__"):  # its generators have no `send`
        return 0
    code = getattr(target, "__code__", None)  # Cython's functions have one too
    return code.co_flags if type(code) is CodeType else 0


def suspends(function: object) -> bool:
    """Whether a call gives a generator or a coroutine."""
    return bool(_flags(function) & _SUSPENDS)


def make_wrapper(scope: _core.Scope, target: Callable[..., Any]) -> FunctionType:
    """Return a function that runs `target` in the scope's range."""
    function = target if type(target) is FunctionType else None
    flags = _flags(target)
    parameters = _parameters(function.__code__) if function else None
    kind = flags & _SUSPENDS
    shared, prefix = _compile(kind, ("*args", "**kwargs") if parameters is None else parameters)

    # A code object of its own: torch.compile counts recompilations by code object.
    name = function.__code__.co_name if function else "call"
    code = shared.replace(co_name=name, co_flags=shared.co_flags | flags & _ITERABLE_COROUTINE)
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=function.__code__.co_qualname if function else name)

    values = {"scope": scope, "target": target, **_HELPERS}
    closure = tuple(CellType(values[variable.removeprefix(prefix)]) for variable in code.co_freevars)
    if function is None:
        return FunctionType(code, globals(), closure=closure)
    # The original's globals, where frameworks look up annotations that are strings.
    wrapper = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    update_wrapper(wrapper, function)
    wrapper.__kwdefaults__ = function.__kwdefaults__
    if getattr(function, "__annotate__", None) is None:  # Python 3.14 copies only lazy annotations
        wrapper.__annotations__ = function.__annotations__
    return wrapper
