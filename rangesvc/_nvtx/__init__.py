"""What `import rangesvc as nvtx` needs beside the core's functions.

Importing this lets users subclass `annotate`. All of `NAMES` load on first use. torch.compile traces this
folder as it would users' code, so whatever it cannot trace stands behind `in_compiled_function`.
`listening/` goes the other way: it hears programs that use the real package.
"""

from rangesvc._nvtx import subclasses as subclasses
from rangesvc._runtime import register_listener
from rangesvc._util import lazy_names, when_imported

_OURS = {
    "domain": "Domain enabled get_domain",
    "counters": "Counter ExtCounter Float64Counter Int64Counter",
}

# These come from the nvtx package, if its version has them. All but `Profile` only describe values.
_THEIRS = (
    "BatchOrdering CounterInterpolation CounterNoValueReason CounterSemantics CounterValueType EntryKind "
    "EventKind PayloadEntryType PredefinedScope Profile TimestampType colors numpy_dtype"
)

NAMES = " ".join([*_OURS.values(), _THEIRS]).split()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc._nvtx.counters import Counter
    from rangesvc._nvtx.domain import Domain, enabled, get_domain
else:
    __getattr__ = lazy_names(__name__, **_OURS, borrowed=_THEIRS)

__all__ = ["NAMES", "Counter", "Domain", "attach", "enabled", "get_domain"]


def attach() -> None:
    register_listener("nvtx", lambda: when_imported("nvtx", _listen))


def _listen(package: object) -> None:
    if not hasattr(package, "_lib"):
        raise ImportError("it is not NVIDIA's nvtx package, so its ranges are not heard")
    from rangesvc._nvtx import listening

    listening.install()
