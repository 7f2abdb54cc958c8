"""Says what became of the window in each process, where that is not simply that it was recorded."""

from __future__ import annotations

import signal
from collections import Counter, defaultdict

from rangesvc._profile import Log
from rangesvc.cli._checks import active_filters
from rangesvc.cli.profile._tools import Tool

_MOST_RANKS_NAMED = 8


def span(start: int, stop: int | None) -> str:
    if stop is None:
        return f"every step from {start} on"
    return f"step {start}" if stop == start + 1 else f"steps {start} to {stop - 1}"


def describe(logs: list[Log], tool: Tool, code: int) -> list[str]:
    messages = [_ending(code)] if code else []
    if not logs:
        return [*messages, _no_steps(code)]
    ranks_told = defaultdict(list)
    for log in logs:
        for message in filter(None, (_window(log, tool, code), _own_profiler(log, tool))):
            ranks_told[message].append(log.rank or 0)
    for message, ranks in ranks_told.items():
        messages.append(message if len(ranks) == len(logs) else f"{_name(ranks)}: {message}")
    if repeated := [rank for rank, n in Counter(log.rank or 0 for log in logs if log.trace).items() if n > 1]:
        messages.append(f"several processes were {_name(repeated)}. Each has a file, and their steps add up")
    return messages


def _name(ranks: list[int]) -> str:
    ranks = sorted(set(ranks))
    others = len(ranks) - _MOST_RANKS_NAMED
    names = ", ".join(map(str, ranks[:_MOST_RANKS_NAMED])) + (f" and {others} more" if others > 0 else "")
    return f"rank {names}" if len(ranks) == 1 else f"ranks {names}"


def _count(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps} steps"


def _ending(code: int) -> str:
    if code in (-signal.SIGINT, 128 + signal.SIGINT):
        return "the program was interrupted"
    if code < 0:
        return f"the program was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"the program failed with exit code {code}"


def _no_steps(code: int) -> str:
    if code:
        return "nothing was recorded: it had made no steps"
    if filters := [each for each in active_filters() if each.startswith("RANGE_RANKS")]:
        return f"nothing was recorded: no process made a step. Try without {filters[0]}"
    return (
        "nothing was recorded: the program made no steps. A step is that of a PyTorch optimizer, or a token "
        "of `generate`, in a Python that has rangesvc and runs without -E, -I or -S. For any other loop, "
        "write `for item in rangesvc.steps(items):`"
    )


def _window(log: Log, tool: Tool, code: int) -> str | None:
    if log.problem:
        return log.problem if log.trace else f"nothing was recorded: {log.problem}"
    if log.gave_way:
        kept = f"only {_count(log.recorded)} could be" if log.trace else "nothing was"
        return (
            f"{kept} recorded: the program started a profiler of its own at step {log.own_profiler_at}, and "
            "torch runs one at a time. Turn that off, choose other --steps, "
            "or give its trace to `rangesvc explain`"
        )
    if not log.recorded:
        return _too_short(log)
    if not log.trace:
        if log.is_recording:
            advice = f". Try --steps {log.start}:{log.steps}" if log.steps != log.stop else ""
            return (
                f"nothing was recorded: the process ended abruptly after {_count(log.steps)}, "
                f"before {tool.title} could write{advice}"
            )
        return f"nothing was recorded: the window's steps ran, but {tool.title} wrote no trace of them"
    if log.stop is not None and log.steps < log.stop:
        doubt = ". The last may have been cut short" if code else ""
        if log.is_recording:
            doubt = f". It ended abruptly, so {tool.title} may have lost some"
        return (
            f"the program ended inside the window, after {_count(log.steps)}, "
            f"so only {span(log.steps - log.recorded, log.steps)} could be recorded{doubt}"
        )
    return None


def _too_short(log: Log) -> str:
    if log.steps == 0:
        return "nothing was recorded: the program ended before its first step did"
    start = min(log.steps // 2, log.start)
    return (
        f"nothing was recorded: the program made {_count(log.steps)}, and the window begins at step "
        f"{log.start}, counting from 0. Try --steps {start}:{log.steps}"
    )


def _own_profiler(log: Log, tool: Tool) -> str | None:
    if log.own_profiler_at is None or log.gave_way:
        return None
    if tool.name == "torch":
        return "the program ran a profiler of its own too, outside the window" if log.trace else None
    return (
        f"the program ran a torch profiler of its own. A GPU serves one profiler at a time, so that one or "
        f"{tool.title} may lack kernels. With --tool torch they take turns"
    )
