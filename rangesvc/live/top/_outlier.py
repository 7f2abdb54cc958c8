"""The rank that stands out: one whose own work is surely slower than every other rank's."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from rangesvc.live._records import OTHER, Totals
from rangesvc.live.top._samples import Sample
from rangesvc.waits import Odds, Path, Waits, can_tell

_FEWEST_RUNS = 8
#: Well past a bucket's width, and what a busy machine does to one rank.
_LEAST_RATIO = 1.3
#: Of the rank's time.
_LEAST_SHARE = 0.1

_Rank = dict[Path, Totals]


class Outlier(NamedTuple):
    rank: int
    path: Path
    #: Its median there, and the median rank's.
    ns: int
    others_ns: int
    #: Where the others wait for it, if that shows.
    wait: Path | None
    #: Whether this is since the earlier samples, or else since the start.
    is_recent: bool = False


def find_outlier(samples: list[Sample], before: Mapping[Hashable, Sample]) -> Outlier | None:
    """`samples` are of one job. It goes by what ended since `before`, if that is enough."""
    ranks = {each.position.rank: each for each in samples if each.position.rank is not None}
    if not 1 < len(ranks) == sum(each.position.rank is not None for each in samples):
        return None
    waits = Waits(any(each.position.step is not None for each in samples))
    if all(each.key in before for each in ranks.values()):
        recent = {rank: _since(before[each.key], each) for rank, each in ranks.items()}
        if all(_is_enough(recent[rank], each.totals) for rank, each in ranks.items()):
            found = _judge(recent, waits)
            return found._replace(is_recent=True) if found else None
    return _judge({rank: each.totals for rank, each in ranks.items()}, waits)


def _since(earlier: Sample, later: Sample) -> _Rank:
    def less(row: Totals, known: Totals | None) -> Totals:
        if known is None:
            return row
        histogram = (row.histogram - known.histogram).clip(0)
        count, total = row.count - known.count, row.total_ns - known.total_ns
        return replace(row, count=count, total_ns=total, histogram=histogram)

    return {path: less(row, earlier.totals.get(path)) for path, row in later.totals.items()}


def _is_enough(recent: _Rank, whole: _Rank) -> bool:
    """Whether the range that takes most of the time has run often enough."""
    often = [row for row in whole.values() if row.count >= _FEWEST_RUNS]
    return bool(often) and recent[max(often, key=lambda row: row.total_ns).path].count >= _FEWEST_RUNS


def _judge(ranks: dict[int, _Rank], waits: Waits) -> Outlier | None:
    first, *rest = ranks.values()
    usable = [
        path
        for path in first
        if OTHER not in path and all(_is_comparable(first[path], rank.get(path)) for rank in (first, *rest))
    ]
    may_wait = [path for rank in ranks.values() for path in rank if waits.odds(path) >= Odds.BACKWARD]
    holds_wait = {path[:end] for path in set(may_wait) for end in range(1, len(path) + 1)}
    found = [
        (extra, outlier)
        for path in usable
        if path not in holds_wait
        for extra, outlier in _slow_in(path, ranks, usable, waits)
    ]
    if len({outlier.rank for _, outlier in found}) != 1:
        return None
    most = max(extra for extra, _ in found)
    return max((each for extra, each in found if 2 * extra > most), key=lambda each: len(each.path))


def _is_comparable(first: Totals, row: Totals | None) -> bool:
    """A rank that does its work in fewer, longer ranges is not slower."""
    if row is None or row.was_split or row.count < _FEWEST_RUNS:
        return False
    return abs(row.count - first.count) <= max(first.count // 8, 2)


def _slow_in(
    path: Path, ranks: dict[int, _Rank], usable: list[Path], waits: Waits
) -> Iterator[tuple[int, Outlier]]:
    medians = {rank: rows[path].percentile_ns(50) for rank, rows in ranks.items()}
    rank = max(medians, key=medians.__getitem__)
    ns, own = medians.pop(rank), ranks[rank]
    others, others_ns = [ranks[other] for other in medians], median_low(medians.values())
    extra = (ns - others_ns) * own[path].count
    is_large = ns >= _LEAST_RATIO * max(medians.values()) and extra >= _LEAST_SHARE * _busy_ns(own)
    if not is_large or own[path].percentile_ns(25) <= max(each[path].percentile_ns(75) for each in others):
        return

    def makes_up_for_it(wait: Path) -> bool:
        longer = median_low(each[wait].percentile_ns(50) for each in others) - own[wait].percentile_ns(50)
        return 2 * longer * own[wait].count >= extra

    wait = max(filter(makes_up_for_it, usable), key=lambda each: (waits.odds(each), len(each)), default=None)
    # The others may wait where there is no range. And this rank may be the one that waits.
    if can_tell(waits.odds(wait) if wait else Odds.STEP, waits.odds(path), len(others)):
        yield extra, Outlier(rank, path, ns, others_ns, wait)


def _busy_ns(rows: _Rank) -> int:
    """The time in its costliest range that recurs, such as the step."""
    return max(row.percentile_ns(50) * row.count for row in rows.values() if row.count >= _FEWEST_RUNS)
