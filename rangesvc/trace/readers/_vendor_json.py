"""The fields of a Chrome trace event that rocprof's and Ascend's readers use."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from rangesvc.trace.readers._assembly import Assembly
from rangesvc.trace.readers.json import JsonStream

Id = int | str


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | None = None
    cat: str | None = None
    pid: Id = 0
    tid: Id = 0
    id: int | float | str | None = None
    ts: Decimal | None = None  # from a number's or a string's own digits
    dur: Decimal | None = None
    args: dict[str, Any] | None = None

    def arg(self, key: str, default: Any = None) -> Any:
        return self.args.get(key, default) if self.args else default


def events(stream: JsonStream, out: Assembly | None = None) -> Iterator[tuple[int, Event]]:
    """The producer's events with their positions. Those that cannot be used are counted in `out`."""
    for batch in stream.batches(Event):
        for position, event in enumerate(batch.events, batch.first):
            if event is None:
                if out is not None:
                    out.skipped["events with a field of the wrong type"] += 1
            elif event.cat != "rangesvc":
                yield position, event
    if out is not None:
        out.skipped.update(stream.skipped)
