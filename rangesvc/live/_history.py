"""One read of the ring. It picks among the raw records, since a busy process ends a million a second."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from rangesvc.live._parts import END, ID, PARENT, PATH_SHIFT, PLACE, START, THREAD_AND_FLAGS, Words
from rangesvc.live._records import Range


class History:
    """Each method gives ranges in the order that they ended."""

    def __init__(self, records: Words, since: int, head: int, decode: Callable[[Words], list[Range]]) -> None:
        self._records = records
        self._decode = decode
        self._is_complete = len(records) >= head - since
        self._head = head

    def lost_until_ns(self, now_ns: int) -> int:
        """No range that ended after this time is missing. It is 0 if none is."""
        if self._is_complete:
            return 0
        # After the last gap, each record has the place that counting back from the head gives.
        places = self._records[:, PLACE] + np.arange(len(self._records), 0, -1).astype(np.uint64)
        unbroken = self._records[places == self._head, END]
        return int(unbroken[0]) if len(unbroken) else now_ns

    def all(self) -> list[Range]:
        return self._decode(self._records)

    def longer_than(self, ns: int) -> list[Range]:
        return self._decode(
            self._records[(self._records[:, END] - self._records[:, START]).view(np.int64) > ns]
        )

    def within(self, ids: Collection[int]) -> list[Range]:
        """These ranges, and all that are below them."""
        records, wanted = self._records, np.fromiter(ids, np.uint64, len(ids))
        is_taken = np.isin(records[:, ID], wanted)
        while len(wanted):
            is_child = np.isin(records[:, PARENT], wanted) & ~is_taken
            wanted = records[is_child, ID]
            is_taken |= is_child
        return self._decode(records[is_taken])

    def latest(self) -> list[Range]:
        """The last of each path on each thread."""
        backwards = self._records[::-1]
        path, tid = backwards[:, ID] >> np.uint64(PATH_SHIFT), backwards[:, THREAD_AND_FLAGS] >> np.uint64(32)
        _, rows = np.unique(path << np.uint64(32) | tid, return_index=True)
        return self._decode(backwards[np.sort(rows)[::-1]])
