"""Appends records to a `.coz` file, each batch in one write, so that runs and processes can share it."""

from __future__ import annotations

import time

from rangesvc._util import CAUSAL_FORMAT, CAUSAL_VERSION, COZ_ESCAPES, raise_if_interruption, warn_once
from rangesvc.causal.runtime._experiments import Result

_ESCAPE = str.maketrans(COZ_ESCAPES)


def _record(kind: str, fields: dict[str, object]) -> str:
    return (
        "\t".join([kind, *(f"{key}={str(value).translate(_ESCAPE)}" for key, value in fields.items())]) + "\n"
    )


class CozWriter:
    def __init__(self, path: str) -> None:
        self.experiments = 0
        self._path = path
        self._start_ns = time.time_ns()

    def add(self, result: Result) -> None:
        text = ""
        if not self.experiments:  # the line before may have been cut short
            text = "\n" + _record(
                "startup", {"time": self._start_ns, "format": CAUSAL_FORMAT, "version": CAUSAL_VERSION}
            )
        experiment = {"selected": result.name, "speedup": f"{result.speedup / 100:.2f}"}
        text += _record(
            "experiment", {**experiment, "duration": result.duration_ns, "selected-samples": result.entries}
        )
        for name, visits in result.visits.items():
            text += _record("throughput-point", {"name": name, "delta": visits})
        self.experiments += 1
        self._append(text)

    def finish(self) -> None:
        if self.experiments:
            self._append(_record("runtime", {"time": time.time_ns() - self._start_ns}))

    def _append(self, text: str) -> None:
        try:
            with open(self._path, "ab", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            raise_if_interruption(error)
            warn_once("causal file", f"experiments are being lost: {error}")
