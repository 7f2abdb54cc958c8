"""Reads `.coz` files: ours, Coz's, and those of rocprof-sys."""

from __future__ import annotations

import re
from io import BytesIO, TextIOWrapper

from rangesvc._util import CAUSAL_FORMAT, CAUSAL_VERSION, COZ_ESCAPES
from rangesvc.causal.profiles._trials import (
    ImpossibleNumberError,
    Profile,
    ProfileError,
    Progress,
    Trial,
    count,
    percentage,
)

#: Enough of a file's start to tell its kind.
HEAD_BYTES = 1 << 16

_POINTS = ("throughput-point", "progress-point", "latency-point")
_RECORDS = ("startup", "shutdown", "runtime", "samples", "experiment", *_POINTS)
_RECORD = re.compile(rf"^(?:{'|'.join(_RECORDS)})\t[\w-]+=", re.MULTILINE)
_UNESCAPES = {escape: character for character, escape in COZ_ESCAPES.items()}
_ESCAPE = re.compile("|".join(map(re.escape, _UNESCAPES)))


def decode(data: bytes) -> str:
    return TextIOWrapper(BytesIO(data), "utf-8-sig", "backslashreplace").read()


def is_coz(head: str) -> bool:
    return not head.strip() or bool(_RECORD.search(head))


def read_coz(text: str, name: str) -> Profile:
    profile = Profile()
    *lines, unended = text.split("\n")
    if _looks_whole(unended, lines):
        lines.append(unended)
    elif unended.startswith(("experiment", *_POINTS)):
        profile.skipped["last line with no newline, which may be cut short"] += 1
    trial, is_ours = None, False
    for line in lines:
        kind, *pairs = line.strip("\ufeff").split("\t")
        fields = dict(pair.partition("=")[::2] for pair in pairs)
        if is_ours and "\\" in line:
            fields = {key: _unescape(value) for key, value in fields.items()}
        try:
            if kind in _POINTS:
                if trial:
                    trial.progress.append(_progress(kind, fields))
            elif kind == "experiment":
                trial = None  # if this line is damaged, its points must not go to the one before
                trial = _trial(fields)
                profile.trials.append(trial)
            elif kind not in _RECORDS and line.strip():
                profile.skipped["line of an unknown type"] += 1
        except ImpossibleNumberError:
            profile.skipped[f"{kind} with a negative or impossible number"] += 1
        except (KeyError, ValueError):
            profile.skipped[f"damaged {kind} line"] += 1
        if kind == "startup":
            trial, is_ours = None, _is_ours(fields, name)
    return profile


def _looks_whole(unended: str, lines: list[str]) -> bool:
    """Editors drop the last newline, but `delta=1` may be the start of `delta=12`: compare the digits."""
    if not unended.startswith(_POINTS):
        return False
    start, _, number = unended.rpartition("=")
    point = "\t".join(start.split("\t")[:2]) + "\t"
    alike = (line for line in lines if line.startswith(point))
    return len(number) >= max((len(line.rpartition("=")[2]) for line in alike), default=len(number) + 1)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _UNESCAPES[match[0]], text)


def _is_ours(startup: dict[str, str], name: str) -> bool:
    if startup.get("format") != CAUSAL_FORMAT:
        return False
    if (version := startup.get("version")) and version != str(CAUSAL_VERSION):
        raise ProfileError(
            f"{name}: written in version {version} of {CAUSAL_FORMAT}, and this rangesvc reads "
            f"version {CAUSAL_VERSION}. Upgrade rangesvc"
        )
    return True


def _trial(fields: dict[str, str]) -> Trial:
    return Trial(fields["selected"], percentage(100 * float(fields["speedup"])), count(fields["duration"]))


def _progress(kind: str, fields: dict[str, str]) -> Progress:
    if kind == "latency-point":
        return Progress(fields["name"], "latency", count(fields["arrivals"]), count(fields["difference"]))
    return Progress(fields["name"], "throughput", count(fields["delta"]))
