"""The doctor's report, as text."""

from __future__ import annotations

from typing import Any

from rangesvc.render import printable


def _describe_capture_mode(report: dict[str, Any]) -> list[str]:
    graphs, self_test = report["graphs"], report.get("self_test")
    if graphs["error"]:
        return [f"cannot work here: {graphs['error']}"]
    lines = [f"can work here: {graphs['vendor']} {graphs['version']}, through {graphs['library']}"]
    if not graphs["names_kernels"]:
        lines.append(
            "this driver gives no kernel names (CUDA 12.3 does), so labels need node ids in the trace"
        )
    if self_test is None:
        lines.append("`rangesvc doctor --self-test` proves it on a GPU")
    elif not self_test["failures"]:
        lines.append(f"self-test passed: all {self_test['kernels']} replayed kernels have the right label")
    return lines


def _describe_live(report: dict[str, Any]) -> list[str]:
    live = report["live"]
    lines = ["on" if "live" in report["selected"] else "off: RANGE_LIVE=1 turns it on"]
    if live["folder"]:
        room = "" if live["free_mb"] is None else f", with {live['free_mb']:,} MB free"
        counts = ", ".join(f"{count:,} {state}" for state, count in live["processes"].items() if count)
        lines += [f"folder:    {live['folder']}{room}", f"processes: {counts or 'none'}"]
    return [*lines, *live["errors"]]


def print_report(report: dict[str, Any]) -> None:
    libraries = [
        f"{name:10} "
        + (f"unavailable: {backend['error']}" if backend["error"] else ", ".join(backend["libraries"]))
        for name, backend in report["backends"].items()
        if backend["error"] or backend["libraries"]
    ]
    unused = [
        path for path in report["roctx_libraries"] if path not in report["backends"]["rocm"]["libraries"]
    ]
    torch = report["torch"]
    sections = {
        "Python": [report["python"]],
        "Variables": [f"{name}={value}" for name, value in report["variables"].items()] or ["none is set"],
        "Libraries": libraries + [f"{'rocm':10} also found: {path}" for path in unused],
        "Profilers": [f"{name:10} {path or 'not found'}" for name, path in report["tools"].items()],
        "Backends": [
            f"launched by:       {', '.join(report['attached'].values()) or 'no profiler'}",
            f"auto would choose: {', '.join(report['auto']) or 'nothing'}",
            f"selected:          {', '.join(report['selected']) or 'nothing'}",
            "torch.profiler:    "
            + (f"auto serves it while it records (torch {torch})" if torch else "torch is not installed"),
        ],
        "Live": _describe_live(report),
        "Capture mode": _describe_capture_mode(report),
        "Notes": report["notes"],
        "Problems": report["problems"] or ["none found"],
        "Put those right, then run" if report["problems"] else "Next, run": [report["next"]],
    }
    for heading, lines in sections.items():
        if lines:
            print(heading, *(f"  {printable(line)}" for line in lines), sep="\n")
