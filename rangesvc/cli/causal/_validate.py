"""`causal show --validate`: compares the curves with what the user expects."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from rangesvc.causal.profiles import Curve
from rangesvc.cli._messages import UsageError, tell

_FORM = "EXPERIMENT_REGEX POINT_REGEX SPEEDUP EXPECTED TOLERANCE"


class Check(NamedTuple):
    experiments: re.Pattern[str]
    progress_points: re.Pattern[str]
    speedup: float
    expected: float
    tolerance: float


def compile_regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise UsageError(f"'{text}' is not a regular expression: {error}") from None


def parse_checks(words: Sequence[str]) -> list[Check]:
    size = len(Check._fields)
    return [_parse_check(words[start : start + size]) for start in range(0, len(words), size)]


def _parse_check(words: Sequence[str]) -> Check:
    try:
        speedup, expected, tolerance = (float(word.removesuffix("%")) for word in words[2:])
    except ValueError:
        raise UsageError(f"--validate takes groups of five, {_FORM}, not: {' '.join(words)}") from None
    if tolerance < 0 or not math.isfinite(speedup + expected + tolerance):
        raise UsageError(f"--validate needs finite numbers and a tolerance of 0 or more: {' '.join(words)}")
    return Check(compile_regex(words[0]), compile_regex(words[1]), speedup, expected, tolerance)


def validate(check: Check, curves: Sequence[Curve]) -> bool:
    """Report on every point that matches. A check that matches none fails."""
    verdicts = []
    for curve in curves:
        if not (check.experiments.search(curve.name) and check.progress_points.search(curve.progress_point)):
            continue
        for point in curve.points:
            if point.speedup == check.speedup:
                verdicts.append(abs(point.program_speedup - check.expected) <= check.tolerance)
                tell(
                    f"validation {'passed' if verdicts[-1] else 'failed'}: {curve.name} "
                    f"({curve.progress_point}) at {point.speedup:g}% gives {point.program_speedup:.4f}%, "
                    f"expected {check.expected:g} +/- {check.tolerance:g}"
                )
    if not verdicts:
        tell(
            f"validation failed: no curve of '{check.experiments.pattern}' and "
            f"'{check.progress_points.pattern}' has a point at {check.speedup:g}%"
        )
    return bool(verdicts) and all(verdicts)
