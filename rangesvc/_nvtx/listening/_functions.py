"""The package's functions. Each gets new code, so `from nvtx import push_range` may have come first.

That code runs in the package's module, where `install` puts the three names that it needs.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

import nvtx.nvtx

from rangesvc._nvtx.listening._domains import domain_for as _rangesvc_domain
from rangesvc._nvtx.listening._relay import end as _rangesvc_end
from rangesvc._nvtx.listening._relay import relay_for as _rangesvc_relay


def get_domain(name: Any = None) -> Any:
    return _rangesvc_domain(name)


def mark(message: Any, color: Any, domain: Any, category: Any, payload: Any) -> None:
    _rangesvc_relay(domain).mark(message, color, category, payload)


def push_range(message: Any, color: Any, domain: Any, category: Any, payload: Any) -> None:
    _rangesvc_relay(domain).push(message, color, category, payload)


def pop_range(domain: Any) -> None:
    _rangesvc_relay(domain).pop()


def start_range(message: Any, color: Any, domain: Any, category: Any, payload: Any) -> Any:
    return _rangesvc_relay(domain).start(message, color, category, payload)


def end_range(range_id: Any) -> None:
    _rangesvc_end(range_id)


def install() -> None:
    functions = [mark, push_range, pop_range, start_range, end_range]
    for ours in functions:
        if _parameters(getattr(nvtx, ours.__name__)) != _parameters(ours):
            raise TypeError(f"this release's {ours.__name__} has other parameters, so it is not heard")
    vars(nvtx.nvtx).update(
        _rangesvc_domain=_rangesvc_domain, _rangesvc_end=_rangesvc_end, _rangesvc_relay=_rangesvc_relay
    )
    if type(nvtx.get_domain) is FunctionType:
        functions.append(get_domain)
    else:  # an older release's is a cache, which has no code
        nvtx.get_domain = nvtx.nvtx.get_domain = get_domain
    for ours in functions:
        getattr(nvtx, ours.__name__).__code__ = ours.__code__


def _parameters(function: Any) -> tuple[str, ...]:
    code = function.__code__
    return tuple(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
