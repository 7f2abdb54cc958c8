"""Reads the causal JSON of rocprof-sys, and of omnitrace, as it used to be called."""

from __future__ import annotations

import re

import msgspec

from rangesvc.causal.profiles._trials import Profile, ProfileError, Progress, Trial, count, percentage

_OPENING = re.compile(r'\s*\{.*"causal"\s*:\s*\{', re.DOTALL)


class _Source(msgspec.Struct):
    file: str = ""
    line: int = 0
    func: str = ""
    dfunc: str = ""


class _Selection(msgspec.Struct):
    info: _Source
    #: Zero where a line was sped up, and not a whole function.
    symbol_address: int = 0


class _Point(msgspec.Struct):
    name: str
    delta: int = 0
    #: What early releases called `delta`.
    laps: int = 0
    arrival: int = 0
    departure: int = 0


class _Experiment(msgspec.Struct):
    virtual_speedup: float
    duration: int
    selection: _Selection
    progress_points: list[_Point] = []


class _Record(msgspec.Struct):
    experiments: list[_Experiment] = []


class _Causal(msgspec.Struct):
    records: list[_Record]


class _Output(msgspec.Struct):
    causal: _Causal


class _File(msgspec.Struct):
    omnitrace: _Output | None = None
    rocprofsys: _Output | None = None


def is_rocprof(head: str) -> bool:
    return bool(_OPENING.match(head)) and ('"omnitrace"' in head or '"rocprofsys"' in head)


def read_rocprof(text: str, name: str) -> Profile:
    try:
        file = msgspec.json.decode(text, type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ProfileError(f"{name}: damaged causal JSON ({error})") from None
    outputs = filter(None, (file.omnitrace, file.rocprofsys))
    experiments = [each for out in outputs for record in out.causal.records for each in record.experiments]
    latencies = {p.name for each in experiments for p in each.progress_points if p.arrival or p.departure}
    profile = Profile()
    for experiment in experiments:
        try:
            profile.trials.append(_trial(experiment, latencies))
        except ValueError:
            profile.skipped["experiment with a negative or impossible number"] += 1
    return profile


def _trial(experiment: _Experiment, latencies: set[str]) -> Trial:
    source = experiment.selection.info
    is_function = experiment.selection.symbol_address or not source.file
    name = (source.dfunc or source.func) if is_function else f"{source.file}:{source.line}"
    trial = Trial(name, percentage(experiment.virtual_speedup), count(experiment.duration))
    for point in experiment.progress_points:
        visits = count(point.delta or point.laps)
        if visits or point.name not in latencies:
            trial.progress.append(Progress(point.name, "throughput", visits))
        if point.name in latencies:
            # The file has only the change in the number in flight, which is zero in a steady state.
            in_flight = count(max(point.arrival - point.departure, 1))
            trial.progress.append(Progress(point.name, "latency", count(point.arrival), in_flight))
    return trial
