"""NVTX, for Nsight Systems and Nsight Compute, through the `nvtx` package."""

from __future__ import annotations

import os
from functools import lru_cache, partial

from rangesvc import _core
from rangesvc._runtime import NUMBER_PLACEHOLDER, Activity, ActivityAnnotator
from rangesvc._util import raise_if_interruption, warn_once

from ._name_table import NameTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INSTALL = "pip install 'nvtx>=0.2.13,<=0.2.17'"
_WINDOW = Activity("window", domain="rangesvc")
_LARGEST_CATEGORY = 2**32 - 1
_RECENT_NAMES = 2048

# The package keeps these for the life of the process, so the limits outlive any one backend.
_domains = NameTable("NVTX domains", 1024)
_categories = NameTable("NVTX categories", 4096)
_counters = NameTable("NVTX counters", 4096)


class _Message:
    """All that `EventAttributes` reads of a `RegisteredString`, whose constructor is slow."""

    __slots__ = ("handle",)
    handle: Any


class NvtxAnnotator(ActivityAnnotator):
    """Prepares `(EventAttributes, DomainHandle)`, which are the arguments of the package's own functions."""

    name = "nvtx"
    stack_per_domain = True

    def __init__(self) -> None:
        nvtx, lib = _import_nvtx()
        self._lib = lib
        self._get_domain = nvtx.get_domain
        self._default_domain = nvtx.get_domain(None)  # 0.2.13 would cache a second domain for no argument
        # The public route would cache every name for ever.
        self._register = lru_cache(_RECENT_NAMES)(lib.StringHandle)
        self._attributes_take_domain = hasattr(lib, "NvtxWarning")  # both came with 0.2.14
        self._window: tuple[int, Any, Any] | None = None

        tool = os.environ.get("NVTX_INJECTION64_PATH")
        self.libraries = (lib.__file__, tool) if tool else (lib.__file__,)
        # A tool can exclude the default domain and still want the others.
        self.listening = nvtx.enabled() and (bool(tool) or not self._is_unheard(self._default_domain))

        # These shadow the methods below, and save a Python frame on every call.
        vars(self).update(push=lib.push_range, pop=lib.pop_range, start=lib.start_range, mark=lib.mark)
        vars(self).update(end=_core.end_by_handle(lib.end_range))

    @classmethod
    def detect_tool(cls) -> str | None:
        injected = os.environ.get("NVTX_INJECTION64_PATH")
        if not injected:
            return None
        if "NSYS_PROFILING_SESSION_ID" in os.environ:
            return "nsys"
        if "NV_COMPUTE_PROFILER_PERFWORKS_DIR" in os.environ:
            return "ncu"
        return os.path.basename(injected)

    def _is_unheard(self, domain: object) -> bool:
        """Not by identity: while rangesvc listens to the package, each name has a dummy of its own."""
        return isinstance(domain, type(self._lib.dummy_domain))

    def prepare(self, activity: Activity) -> tuple[Any, Any] | None:
        template = self._template(activity)
        if template is None:
            return None
        register, _, _, make_attributes, color, category, domain = template
        message = _Message()
        message.handle = register(domain, activity.name)
        return make_attributes(message, color, category), domain

    def _template(self, activity: Activity) -> tuple[Any, ...] | None:
        domain = self._default_domain
        if activity.domain:
            domain = _domains.get(activity.domain, self._get_domain) or domain
        if self._is_unheard(domain):
            return None
        category = None if activity.category is None else _category_id(domain, activity.category)
        make_attributes = self._lib.EventAttributes
        if self._attributes_take_domain:
            make_attributes = partial(make_attributes, domain)
        if activity.payload is not None and activity.payload is not NUMBER_PLACEHOLDER:
            make_attributes = partial(_with_payload, activity, make_attributes)
        registers = (
            self._register,
            self._lib.StringHandle,
        )  # a name that may never come again skips the cache
        return *registers, _Message, make_attributes, activity.color, category, domain.handle

    def start(self, attributes: Any, domain: Any = None, /) -> Any:
        return self._lib.start_range(attributes, domain)

    def end(self, domain: Any, handle: tuple[int, Any], /) -> None:
        self._lib.end_range(handle[0], domain)

    def mark(self, attributes: Any, domain: Any = None, /) -> None:
        self._lib.mark(attributes, domain)

    def counter(self, name: str, value: float, /) -> None:
        if not hasattr(self._default_domain, "get_counter"):  # it came with 0.2.16
            return
        counter = _counters.get(name, self._new_counter)
        if counter is not None:
            counter.sample(value)

    def _new_counter(self, name: str) -> Any:
        return self._default_domain.get_counter(name, float)

    def resume(self) -> None:
        """NVTX cannot pause a tool, but nsys can capture while a named range is open."""
        if self._window is None and (prepared := self.prepare(_WINDOW)):
            self._window = (os.getpid(), prepared[-1], self.start(*prepared))

    def pause(self) -> None:
        window, self._window = self._window, None
        if window is not None:
            pid, domain, handle = window
            if pid == os.getpid():  # a forked child must not end its parent's range
                self.end(domain, handle)

    def close(self) -> None:
        self.pause()


def _import_nvtx() -> tuple[Any, Any]:
    try:
        import nvtx
    except ImportError as error:
        raise ImportError(f"the nvtx backend needs the nvtx package ({error}): {_INSTALL}") from error
    try:
        from nvtx._lib import lib
    except ImportError as error:
        raise ImportError(
            f"{nvtx.__file__} is not NVIDIA's nvtx package; AMD's hip-python-interop installs one of that "
            f"name. On AMD GPUs use the rocm backend. Otherwise remove that package, then: {_INSTALL}"
        ) from error
    if not hasattr(lib, "dummy_domain"):
        raise ImportError(f"the nvtx package at {nvtx.__file__} is too old: {_INSTALL}")
    return nvtx, lib


def _category_id(domain: Any, category: str | int) -> int | None:
    if isinstance(category, str):
        return _categories.get(category, domain.get_category_id, scope=domain)
    if 0 <= category <= _LARGEST_CATEGORY:
        return category
    warn_once("nvtx category", f"category {category} is left out: NVTX takes 0 to {_LARGEST_CATEGORY}")
    return None


def _with_payload(activity: Activity, make_attributes: Any, *fields: object) -> Any:
    attributes = make_attributes(*fields)
    try:
        attributes.payload = _plain_payload(activity.payload)
    except Exception as error:  # the package and NumPy raise many kinds, and none may cost the range
        raise_if_interruption(error)
        attributes.payload = None
        warn_once("nvtx payload", f"the payload of {activity.name!r} is left out: {error}")
    return attributes


def _plain_payload(payload: Any) -> Any:
    """The package goes by exact type, so it would refuse a bool, an enum or a NumPy scalar."""
    kind = type(payload)
    if kind in (int, float, list, tuple, range, bytes):
        return payload
    from numbers import Integral, Real

    import numpy

    if kind is numpy.ndarray:
        return payload
    if isinstance(payload, (Integral, numpy.bool_)):
        return int(payload)
    if isinstance(payload, Real):
        return float(payload)
    # This includes tensors: reading one would make the program wait for the GPU.
    raise TypeError(f"NVTX takes a number, a sequence of numbers or a NumPy array, not {kind.__name__}")


Annotator = NvtxAnnotator
