"""How the analysis says what its result does not, without printing."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext


class TraceWarning(UserWarning):
    """Something about the input that a command says on stderr, such as a file that was left out."""


class Listener:
    """Hears notes and progress. This one warns of each note; the commands have one that prints."""

    def note(self, message: str) -> None:
        """`message` is one line."""
        warnings.warn(message, TraceWarning, stacklevel=_level_of_users_code())

    def progress(self, verb: str, path: str) -> AbstractContextManager[Callable[[int, int], None] | None]:
        """Surrounds a long piece of work. What it gives, unless None, is called with `(done, total)`."""
        return nullcontext()


def _level_of_users_code() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("rangesvc."):
        frame, level = frame.f_back, level + 1
    return level
