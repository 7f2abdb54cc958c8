"""Chrome trace events one at a time and fully decoded: simpler to read than batches, and slower."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from rangesvc.trace.readers.json._stream import JsonStream


class SingleEvent(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | None = None
    cat: str | None = None
    pid: int | str = 0
    tid: int | str = 0
    id: int | float | str | None = None
    ts: Decimal | None = None  # from a number's or a string's own digits
    dur: Decimal | None = None
    args: dict[str, Any] | None = None

    def arg(self, key: str, default: Any = None) -> Any:
        return self.args.get(key, default) if self.args else default


def single_events(
    stream: JsonStream, skipped: Counter[str] | None = None
) -> Iterator[tuple[int, SingleEvent]]:
    """The producer's events with their positions. Those that cannot be used are counted in `skipped`."""
    skipped = Counter() if skipped is None else skipped
    for batch in stream.batches(SingleEvent):
        for position, event in enumerate(batch.events, batch.first):
            if event is None:
                skipped["events with a field of the wrong type"] += 1
            elif event.cat != "rangesvc":
                yield position, event
    skipped.update(stream.skipped)
