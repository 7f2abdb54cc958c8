"""`rangesvc causal show`. Its short options are those of rocprof-sys-causal-plot."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from rangesvc.causal.profiles import ORDERS, Curve, build_curves, read_profiles, sort_curves
from rangesvc.cli._messages import UsageError, tell
from rangesvc.cli.causal._speedups import parse_speedups
from rangesvc.cli.causal._validate import compile_regex, parse_checks, validate

_MOST_DEVIATIONS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(*flags: str, metavar: str, help: str) -> None:
        parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar=metavar, help=help)

    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help=".coz files, rocprof-sys's causal JSON, or folders of them")
    add_list("-w", "--path", "--workload", metavar="PATH", help="more paths")
    add("-r", "--recursive", action="store_true", help="search subfolders too")
    add("-e", "--experiments", default="", metavar="REGEX", help="only the ranges or lines that match")
    add("-p", "--progress-points", default="", metavar="REGEX", help="only the progress points that match")
    add("-n", "--min-points", type=int, default=0, metavar="N", help="only curves with N points or more")
    add_list("-s", "--speedups", metavar="PERCENT", help="only these speedups")
    add("-d", "--stddev", type=float, default=1, metavar="N", help="standard deviations in an error bar (1)")
    add_list(
        "-v",
        "--validate",
        metavar="WORD",
        help="EXPERIMENT_REGEX POINT_REGEX SPEEDUP EXPECTED TOLERANCE, once or more; exit 1 on a miss",
    )
    add("--sort", choices=ORDERS, default="impact", help="max and min: by the largest or smallest speedup")
    add("-c", "--cli", action="store_true", help="print to the console, as is the default")
    add("-o", "--output", metavar="PAGE", help="also plot the curves in an HTML file")
    add("-l", "--light", action="store_true", help="open the page in the light theme")
    add("--json", action="store_true", help="print JSON alone")


def execute(options: argparse.Namespace) -> int:
    from rangesvc.render.text import print_curves  # not at the top: `causal run` must start without NumPy

    paths = [*options.paths, *options.path]
    speedups = parse_speedups(options.speedups)
    checks = parse_checks(options.validate)
    names, points = compile_regex(options.experiments), compile_regex(options.progress_points)
    _check_options(options, paths)
    files = read_profiles(paths, options.recursive, tell)
    curves = build_curves([trial for trials in files.values() for trial in trials], options.stddev)
    matching = [curve for curve in curves if names.search(curve.name) and points.search(curve.progress_point)]
    if not curves:
        tell(f"no experiments in {', '.join(paths)}: the run was too short, or reached no progress point")
    elif not matching:
        tell(f"-e and -p match none of the {len(curves):,} experiments")
    shown = sort_curves(_with_enough_points(matching, speedups, options.min_points), options.sort)
    if options.output:
        _write_page(shown, files, paths, options)
    if options.json:
        _print_json(shown)
    else:
        print_curves(shown)
    verdicts = [validate(check, matching) for check in checks]
    return 0 if all(verdicts) else 1


def _check_options(options: argparse.Namespace, paths: list[str]) -> None:
    if not paths:
        raise UsageError("causal show needs a file or folder, as in: rangesvc causal show profile.coz")
    if not 0 <= options.stddev <= _MOST_DEVIATIONS:
        raise UsageError(f"--stddev must be from 0 to {_MOST_DEVIATIONS}, not {options.stddev:g}")
    if options.min_points < 0:
        raise UsageError(f"--min-points must be 0 or more, not {options.min_points}")
    if options.output and find_spec("plotly") is None:
        raise UsageError("the page needs Plotly: pip install 'rangesvc[report]'")


def _with_enough_points(curves: list[Curve], speedups: list[int], least: int) -> list[Curve]:
    if speedups:
        curves, least = [curve.only(speedups) for curve in curves], min(least, len(speedups))
    kept = [curve for curve in curves if len(curve.points) >= least]
    if hidden := len(curves) - len(kept):
        tell(f"left out {hidden:,} of {len(curves):,} experiments, with fewer than {least} points")
    return kept


def _print_json(curves: list[Curve]) -> None:
    experiments = [curve.as_dict() for curve in curves]
    print(json.dumps({"format": "rangesvc.causal", "version": 1, "experiments": experiments}, indent=1))


def _write_page(
    curves: list[Curve], files: Iterable[Path], paths: list[str], options: argparse.Namespace
) -> None:
    from rangesvc.cli._output import atomic_writer, check_output
    from rangesvc.render.html import render_causal

    output = Path(options.output)
    for file in files:
        check_output(file, output)
    if ".coz" in output.suffixes:
        raise UsageError(f"{output}: -o names the HTML page, and would replace a profile")
    title = ", ".join(os.path.basename(os.path.abspath(path)) for path in paths[:3])
    title += f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    page = render_causal(curves, title, order=options.sort, deviations=options.stddev, light=options.light)
    try:
        with atomic_writer(output) as write:
            write(page)
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror or error}") from error
    tell(f"wrote {output}")
