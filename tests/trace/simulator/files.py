"""Writes a run as torch.profiler or the recorder would: a file for each rank, each by its own clock."""

import random

import msgspec

from tests.trace.simulator.scenario import FOREVER_US


def write_run(run, folder):
    job, dice = run.job, random.Random(f"clocks {run.job.family}")
    folder.mkdir(parents=True)
    stop = _stop(run, dice)
    for number, rank in enumerate(run.ranks):
        offset, rate = dice.uniform(1e6, 1e10), 1 + dice.uniform(-5e-5, 5e-5)
        events = _traced(rank.events, job, dice)

        def clock(us, offset=offset, rate=rate):
            return round(offset + us * rate, 3)

        if job.is_recording:
            text = _recording(events, number, clock, stop - dice.uniform(0, 1e5 * (job.ending == "hang")))
        else:
            text = _kineto(events, number, job.ranks, clock)
        (folder / f"rank{number}.json").write_bytes(text)
    return folder


def _stop(run, dice):
    if run.job.ending == "hang":
        return run.finished[run.job.plants[0].steps[0] - 1] + dice.uniform(5e6, 6e8)
    if run.job.ending == "killed":
        return dice.uniform(run.finished[-3], run.finished[-1])
    return FOREVER_US


def _traced(events, job, dice):
    """A rank's profiler may stop a step or two early. What was launched by then is in the trace."""
    dropped = dice.randrange(3) if job.uneven_lengths else 0
    steps = [event for event in events if event.category == "user_annotation" and event.link is not None]
    return events[: events.index(steps[-1 - dropped]) + 1]


def _kineto(events, number, ranks, clock):
    pid, written = 4000 + number, []
    for event in events:
        place, args = {"pid": pid, "tid": pid + 1000 * event.lane}, {"External id": 1}
        if event.category in ("kernel", "gpu_memcpy"):
            place = {"pid": number % 8, "tid": event.lane}
            args |= {"device": number % 8, "stream": event.lane}
        if event.category != "user_annotation" and event.link:
            args["correlation"] = event.link
        times = {"ts": clock(event.start), "dur": round(clock(event.end) - clock(event.start), 3)}
        written.append({"ph": "X", "cat": event.category, "name": event.name, **place, **times, "args": args})
    about = {"schemaVersion": 1, "distributedInfo": {"rank": number, "world_size": ranks}}
    return msgspec.json.encode(about | {"host_name": f"node{number // 8}", "traceEvents": written})


def _recording(events, number, clock, stop):
    """SIGKILL leaves the open ranges with no end, a last sign of life, and no closing bracket."""
    pid = 4000 + number
    about = {"format": "rangesvc.recording", "version": 1, "rank": number, "host": f"node{number // 8}"}
    written = [{"ph": "M", "pid": pid, "tid": pid, "ts": 0, "name": "rangesvc", "args": about}]
    for event in sorted(events, key=lambda event: event.start):
        if event.start < stop:
            start = clock(event.start)
            line = {"ph": "B", "pid": pid, "tid": pid + 1000 * event.lane, "ts": start, "name": event.name}
            if event.end < stop:
                line |= {"ph": "X", "dur": round(clock(event.end) - start, 3)}
            written.append(
                line | {"cat": "range", "args": {} if event.link is None else {"step": event.link}}
            )
    is_killed = stop < max(event.end for event in events)
    if is_killed:
        written.append({"ph": "M", "pid": pid, "tid": pid, "ts": clock(stop), "name": "rangesvc.alive"})
    return b"[\n" + b",\n".join(map(msgspec.json.encode, written)) + (b",\n" if is_killed else b"\n]\n")
