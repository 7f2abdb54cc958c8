"""`user_annotation` events in torch.profiler."""

from __future__ import annotations

from rangesvc._runtime import Activity, ActivityAnnotator
from rangesvc._util import REPLAY_PREFIX, is_installed
from rangesvc.torch import profiler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# torch writes text into its JSON unescaped, and turns a name that is not printable ASCII into "unknown".
_SAFE = str.maketrans({'"': "'", "\\": "/", **dict.fromkeys(map(chr, (*range(32), 127)), " ")})
_TORCHS_OWN_KEYS = frozenset(
    {"External id", "Record function id", "Ev Idx", "Sequence number", "Fwd thread id", "finished"}
)


class TorchAnnotator(ActivityAnnotator):
    """Prepares `(name, keywords)`. It imports no torch: until the program has, no profiler can record."""

    name = "torch"
    _gate = (profiler.gate, "recording")

    def __init__(self) -> None:
        if not is_installed("torch"):
            raise ImportError("the torch backend needs PyTorch: pip install 'rangesvc[torch]'")
        vars(self).update(start=profiler.begin)  # saves a Python frame
        self._note_continued = profiler.note_continued

    def prepare(self, activity: Activity) -> tuple[str, dict[str, Any] | None] | None:
        if activity.name.startswith(REPLAY_PREFIX):  # a replay tells the profiler itself, on any backend
            return None
        return _safe_text(activity.name), _keywords(activity.args) if activity.args else None

    def start(self, name: str, keywords: dict[str, Any] | None = None, /) -> object:
        return profiler.begin(name, keywords)

    def end(self, keywords: object, token: object, /) -> None:
        profiler.end(token)

    def mark(self, name: str, keywords: dict[str, Any] | None = None, /) -> None:
        """An empty range: torch has no instants."""
        profiler.end(profiler.begin(name, keywords))


def _safe_text(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode().translate(_SAFE)


def _safe_value(value: object) -> object:
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    return _safe_text(str(value))


def _keywords(args: dict[str, Any]) -> dict[str, Any]:
    kept = {_safe_text(key): _safe_value(value) for key, value in args.items() if key not in _TORCHS_OWN_KEYS}
    return {**kept, "scope": "user_scope"}


Annotator = TorchAnnotator
