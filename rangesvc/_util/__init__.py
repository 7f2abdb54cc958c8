"""What both halves need: ranks, files, import hooks, warnings, and the names of formats."""

from rangesvc._util.files import AtomicFile, claim, with_suffix
from rangesvc._util.formats import (
    CAUSAL_FORMAT,
    CAUSAL_VERSION,
    COZ_ESCAPES,
    GRAPHS_FORMAT,
    RECORDING_FORMAT,
    REPLAY_PREFIX,
)
from rangesvc._util.imports import is_installed, when_imported
from rangesvc._util.ranks import current_rank, fill_path
from rangesvc._util.warnings import from_signal_handler, warn_once

__all__ = [
    "CAUSAL_FORMAT",
    "CAUSAL_VERSION",
    "COZ_ESCAPES",
    "GRAPHS_FORMAT",
    "RECORDING_FORMAT",
    "REPLAY_PREFIX",
    "AtomicFile",
    "claim",
    "current_rank",
    "fill_path",
    "from_signal_handler",
    "is_installed",
    "warn_once",
    "when_imported",
    "with_suffix",
]
