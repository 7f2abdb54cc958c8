"""In a job that hung or was killed, the rank that is somewhere else than the ranks that wait."""

from __future__ import annotations

from collections import Counter
from statistics import median_low

from rangesvc.trace.job.stragglers._sentences import RECORD_WAITS, duration
from rangesvc.trace.job.stragglers._slow import Verdict
from rangesvc.trace.summary import Source, Straggler, Summary, job_ranks
from rangesvc.waits import STUCK_TIMES, Odds, Path, Place, Waits, find_suspects, find_waiting

#: Recordings that are killed together can end this far apart.
_SHORTEST_NS = 200_000_000
_SHORTEST_WITHOUT_STEPS_NS = 1_000_000_000


def find_hang(summary: Summary) -> Verdict | None:
    """None if the job did not hang. In a dump, `where` has the last word: it knew who was stopped or dead."""
    own = _by_open_ranges(summary)
    sources = [source for source in summary.sources if source.job_rank is not None]
    seen = [(source, source.where) for source in sources if source.where]
    if not seen or len(seen) < len(sources):
        return own
    suspects = [
        Straggler(
            source.job_rank or 0, where.path, where.waited_ns, where.text, None, _last_step(source), True
        )
        for source, where in seen
        if where.suspect
    ]
    named = {(each.rank, each.path) for each in own.stragglers} if own else set()
    if named == {(each.rank, each.path) for each in suspects}:
        return own
    return Verdict(suspects) if suspects else Verdict([], seen[0][1].text)


def _last_step(source: Source) -> list[int]:
    return [] if source.last_step is None else [source.last_step]


def _by_open_ranges(summary: Summary) -> Verdict | None:
    if not summary.open_ranges:
        return None
    places, waits = _places(summary), Waits(bool(summary.steps), summary.is_communication)
    limits = _stuck_after(summary)
    stuck = [place for place in places if place.path and place.ns >= limits[place.path]]
    if not stuck or len(places) < 2:
        return None
    waiting = find_waiting(stuck, len(places), waits)
    waiting_ranks = {place.rank for place in waiting}
    elsewhere = find_suspects([place for place in places if place.rank not in waiting_ranks], waiting, waits)
    if elsewhere:
        return Verdict([_straggler(place, waiting) for place in elsewhere])
    if len(stuck) == 1 and waits.odds(stuck[0].path) < Odds.BACKWARD and not all(p.path for p in places):
        return None  # one rank had work left, such as saving the model, when the others were done
    groups = Counter(place.path for place in stuck)
    listed = "; ".join(_are_in([p for p in stuck if p.path == path]) for path, _ in groups.most_common(3))
    advice = RECORD_WAITS
    if all(waits.odds(path) == Odds.WAIT for path in groups):
        advice = "Record every rank, and give each collective a range of its own name."
    return Verdict([], f"Cannot tell which rank stopped the job. When the traces end, {listed}. {advice}")


def _places(summary: Summary) -> list[Place]:
    ranks = job_ranks(summary)
    last_step = {ranks.of_source[step.source]: step.number for step in summary.steps}
    last_source = {rank: source for source, rank in enumerate(ranks.of_source)}
    still_open = {each.source: (each.path, each.ns) for each in summary.open_ranges}
    return [
        Place(rank, *still_open.get(last_source[rank], ((), 0)), last_step.get(rank))
        for rank in ranks.numbers
    ]


def _stuck_after(summary: Summary) -> dict[Path, int]:
    ended = [step.ns for step in summary.steps if not step.unfinished]
    limit = max(STUCK_TIMES * median_low(ended), _SHORTEST_NS) if ended else _SHORTEST_WITHOUT_STEPS_NS
    usual = {row.path: row.cpu_p50_ns or 0 for row in summary.ranges if row.unfinished}
    return {each.path: max(limit, STUCK_TIMES * usual.get(each.path, 0)) for each in summary.open_ranges}


def _straggler(place: Place, waiting: list[Place]) -> Straggler:
    [(path, _)] = Counter(each.path for each in waiting).most_common(1)
    waiting = [each for each in waiting if each.path == path]
    if place.path:
        where = f"it has been in {'/'.join(place.path)} for {duration(place.ns)}"
        where += "" if place.step is None else f", at step {place.step}"
    else:
        where = "it is in no range" + ("" if place.step is None else f", after step {place.step}")
    evidence = (
        f"Rank {place.rank} stopped the job: when its trace ends, {where}. Meanwhile {_are_in(waiting)}."
    )
    steps = [] if place.step is None else [place.step]
    return Straggler(
        place.rank, place.path, median_low(each.ns for each in waiting), evidence, None, steps, True
    )


def _are_in(places: list[Place]) -> str:
    who = f"rank {places[0].rank} has" if len(places) == 1 else f"{len(places):,} ranks have"
    step = "" if places[0].step is None else f", at step {places[0].step}"
    return f"{who} been in {'/'.join(places[0].path)} for {duration(median_low(p.ns for p in places))}{step}"
