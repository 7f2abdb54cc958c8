"""What `Domain.get_counter` returns. Samples go to `counter`, which knows only a name and a value."""

from __future__ import annotations

from rangesvc import _core
from rangesvc._core import in_compiled_function
from rangesvc._runtime import clean_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_owners: dict[str, tuple[object, object]] = {}  # the domain and scope that first used each name


class Counter:
    def __init__(
        self,
        domain: Any,
        name: str,
        dtype: Any,
        description: Any,
        scope: Any,
        semantics: Any,
        time_domain: Any,
    ) -> None:
        self.domain = domain
        self.name = name
        self.dtype = dtype
        self.description = description
        self.scope = scope
        self.semantics = semantics
        self.time_domain = time_domain
        self._track = name if in_compiled_function() else _track_name(clean_text(name), domain.name, scope)
        self._latest: dict[str, float] = {}

    def sample(self, value: Any) -> None:
        if not in_compiled_function():
            self._sample(value)

    def sample_no_value(self, reason: Any) -> None:
        """A track keeps its last value, so only the reason `ZERO` adds a sample."""
        if not in_compiled_function() and reason.name == "ZERO":
            fields = getattr(self.dtype, "names", None)
            self._sample((0,) * len(fields) if fields else 0)

    def batch_submit(self, values: Iterable[Any], timestamps: Iterable[int]) -> None:
        """Backends take no timestamps, so the samples get the present time, oldest first."""
        if not in_compiled_function():
            for _, value in sorted(zip(timestamps, values, strict=True), key=lambda pair: pair[0]):
                self._sample(value)

    def _sample(self, value: Any) -> None:
        self._send(self._track, value, self.semantics)

    def _send(self, track: str, value: Any, semantics: Any) -> None:
        if semantics is not None and semantics.value_type.name == "DELTA":
            value = self._latest[track] = self._latest.get(track, 0) + float(value)
        _core.counter(track, value)


class Int64Counter(Counter):
    pass


class Float64Counter(Counter):
    pass


class ExtCounter(Counter):
    """For any other NumPy dtype."""

    def _sample(self, value: Any) -> None:
        import numpy

        sample = numpy.asarray(value, self.dtype).item()
        if self.dtype.names is None:
            self._send(self._track, sample, self.semantics)
            return
        for field, part in zip(self.dtype.names, sample, strict=True):
            # `numpy_dtype` puts a field's meaning in its metadata.
            notes = (self.dtype[field].metadata or {}).get("nvidia_nvtx_payload_metadata")
            if getattr(notes, "entry_kind", None) is None and isinstance(part, (int, float)):
                semantics = getattr(notes, "counter_semantics", None) or self.semantics
                self._send(f"{self._track}.{field}", part, semantics)


def counter_class(dtype: Any) -> tuple[type[Counter], Any]:
    """The class for `dtype`, and `dtype` in a form that has a hash."""
    if dtype is not int and dtype is not float:
        import numpy

        dtype = numpy.dtype(dtype)
    if dtype is int or dtype == "int64":
        return Int64Counter, dtype
    if dtype is float or dtype == "float64":
        return Float64Counter, dtype
    return ExtCounter, dtype


def _track_name(name: str, domain: object, scope: object) -> str:
    """Two counters of one name must not share a track."""
    if _owners.setdefault(name, (domain, scope)) == (domain, scope):
        return name
    return "/".join(clean_text(part) for part in (domain or "NVTX", scope, name) if part)
