"""One spelling for a kernel's name, which drivers give mangled and profilers mostly do not."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache

from rangesvc._util.signals import raise_if_interruption

_DESCRIPTOR = re.compile(r"(\.kd| \[clone \.kd\]| \(\.kd\))$")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
_MANGLED = re.compile("_ZN?")
_LENGTH = re.compile(r"L?(\d{1,4})")


@cache
def _demangler() -> Callable[[str], str]:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError as error:
        raise_if_interruption(error)
        library = ctypes.CDLL(None)  # macOS has the function in its system library
    if not hasattr(library, "__cxa_demangle"):
        return str
    function, free = library["__cxa_demangle"], ctypes.CDLL(None).free
    function.argtypes, function.restype = [ctypes.c_char_p, *[ctypes.c_void_p] * 3], ctypes.c_void_p
    free.argtypes, free.restype = [ctypes.c_void_p], None

    def demangle(name: str) -> str:
        address = function(name.encode(errors="replace"), None, None, None)
        if not address:
            return name
        text = ctypes.string_at(address).decode(errors="replace")
        free(address)
        return text

    return demangle


def readable_name(name: str) -> str:
    """Demangled, if it can be."""
    name = _DESCRIPTOR.sub("", name)
    return _demangler()(name) if name.startswith("_Z") else name


def full_name(name: str) -> str:
    """Demangled, and without the spaces on which demanglers differ."""
    return readable_name(name).replace(" ", "")


def function_name(name: str) -> str:
    """Without return type, template arguments and parameters, which Nsight Systems spells its own way."""
    outside = (text for depth, text in function_pieces(name) if depth == 0 and text not in "<>")
    return "".join(outside) or name


def function_pieces(name: str) -> list[tuple[int, str]]:
    """A C++ name without return type and parameters, in pieces, each with its depth in templates."""
    name = readable_name(name)
    if scopes := _mangled_scopes(name):
        return [(0, "::".join(scopes))]
    pieces: list[tuple[int, str]] = []
    depth = parentheses = 0
    for text in re.findall(r" ?\(|[<>) ]|[^<>() ]+", _ANONYMOUS.sub("", name).strip()):
        last = pieces[-1][1] if pieces else ""
        if text.endswith("(") and depth == parentheses == 0 and last not in ("", "decltype"):
            break  # the parameters
        parentheses += text.endswith("(") - (text == ")")
        # In parentheses or just after them, as in `enable_if<(8)<(9)>`, an angle bracket compares.
        if text == ">" and depth and not parentheses:
            depth -= 1
        if text == " " and depth == parentheses == 0:
            pieces = []  # the return type
        else:
            pieces.append((depth, text))
        if text == "<" and not parentheses and last != ")":
            depth += 1
    return pieces


def _mangled_scopes(name: str) -> list[str]:
    """Demanglers refuse a name that was cut short or has a new type, but its start is still plain."""
    scopes = []
    position = found.end() if (found := _MANGLED.match(name)) else len(name)
    while length := _LENGTH.match(name, position):
        position = length.end() + int(length[1])
        scopes.append(name[length.end() : position])
        if not name.startswith("_ZN"):
            break
    return [scope for scope in scopes if not scope.startswith("_GLOBAL__N")]
