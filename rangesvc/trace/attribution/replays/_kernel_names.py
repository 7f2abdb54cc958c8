"""One spelling for a kernel's name, which drivers give mangled and profilers mostly do not."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache

_DESCRIPTOR = re.compile(r"(\.kd| \[clone \.kd\]| \(\.kd\))$")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<unnamed>::")


@cache
def _demangler() -> Callable[[str], str]:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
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


def _readable(name: str) -> str:
    name = _DESCRIPTOR.sub("", name)
    return _demangler()(name) if name.startswith("_Z") else name


def full_name(name: str) -> str:
    """Demangled, and without the spaces on which demanglers differ."""
    return _readable(name).replace(" ", "")


def function_name(name: str) -> str:
    """Without return type, template arguments and parameters, which Nsight Systems spells its own way."""
    depth, outside = 0, []
    for piece in re.findall(r"[<>()]|[^<>()]+", _ANONYMOUS.sub("", _readable(name))):
        depth += (piece in "<(") - (piece in ">)")
        if depth == 0 and piece not in ">)":
            outside.append(piece)
    return "".join(outside).strip().rpartition(" ")[2] or name
