"""`rangesvc profile`: from a command to its explanation.

`_tools` chooses the profiler and its flags, and `_folder` the place. Afterwards `_vendor_files` gives each
rank a file, `_outcome` says what became of the window, and `_answer` explains it.
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from rangesvc._profile import LOGS, read_logs
from rangesvc._runtime import Settings, from_environment
from rangesvc.cli import _unmodified
from rangesvc.cli._child import cannot_run, end_like_child, run_child
from rangesvc.cli._messages import UsageError, tell
from rangesvc.cli.profile import _folder, _outcome, _tools

_DEFAULT_STEPS = "5:15"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    add = parser.add_argument
    add(
        "--tool",
        choices=("auto", *_tools.NAMES),
        default="auto",
        help="the profiler (default: the GPU vendor's if it is installed, or else torch.profiler)",
    )
    add("--steps", metavar="A:B", help=f"record steps A to B-1 (default: RANGE_STEPS, or {_DEFAULT_STEPS})")
    add("-o", "--output", metavar="DIR", help=f"a new or empty folder (default: {_folder.DEFAULT})")
    add("--dry-run", action="store_true", help="print the command, with its variables, and run nothing")
    _unmodified.add_arguments(parser)
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program to run")


def execute(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("profile needs a command, as in: rangesvc profile -- python train.py")
    if shutil.which(command[0]) is None:  # a vendor's tool would bury this among its own messages
        reason = "Permission denied" if os.sep in command[0] and os.path.exists(command[0]) else "not found"
        raise cannot_run(command[0], reason)
    if from_environment()[0].disable:
        raise UsageError("RANGE_DISABLE turns every range off. Unset it")
    start, stop = _window(options.steps)
    tool = _tools.choose(options.tool)
    folder = _folder.choose(options.output)
    tool.prefix(folder)  # it may refuse the folder's name, which is best done before that is made
    existed = folder.exists()
    if not options.dry_run:
        folder = _folder.make(folder, is_default=options.output is None)
    variables = _variables(options, tool, folder, f"{start}:{'' if stop is None else stop}")
    command = [*tool.prefix(folder), *command]
    tell(f"recording {_outcome.span(start, stop)} with {tool.title}{tool.reason}")
    if options.dry_run:
        print(_for_a_shell(folder, tool, variables, command))
        return 0
    try:
        for subfolder in tool.subfolders(folder):
            subfolder.mkdir()
        code = run_child(command, {**os.environ, **variables}, tool.send_signal)
        _conclude(tool, folder, code)
    finally:
        _folder.tidy(folder, tool.subfolders(folder), keep=existed)
    return end_like_child(code)


def _window(option: str | None) -> tuple[int, int | None]:
    text = option if option is not None else os.environ.get("RANGE_STEPS", "").strip() or _DEFAULT_STEPS
    try:
        window = Settings().changed({"steps": text}).steps
    except ValueError:
        window = None
    if window is None:
        source = "RANGE_STEPS=" if option is None else "--steps "
        raise UsageError(f"{source}{text!r} is not valid: expected A:B, such as 10:20 for steps 10 to 19")
    return window


def _variables(options: argparse.Namespace, tool: _tools.Tool, folder: Path, steps: str) -> dict[str, str]:
    options.torch = True
    variables = {
        **_unmodified.variables(options),
        "RANGE_PROFILE": f"{tool.name}:{folder}",
        "RANGE_STEPS": steps,
        "RANGE_GRAPHS": str(folder / "graphs.json.gz"),
    }
    if "auto" not in from_environment()[0].backend:  # which is how the tool gets its ranges
        variables["RANGE_BACKEND"] = f"auto,{os.environ['RANGE_BACKEND']}"
    return variables


def _for_a_shell(folder: Path, tool: _tools.Tool, variables: dict[str, str], command: list[str]) -> str:
    """The second `mkdir` fails on a second run, whose traces would mix with the first's."""
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    made = [str(folder / LOGS), *map(str, tool.subfolders(folder))]
    return (
        f"mkdir -p {shlex.quote(str(folder))} && mkdir {shlex.join(made)} && {settings} {shlex.join(command)}"
    )


def _conclude(tool: _tools.Tool, folder: Path, code: int) -> None:
    """Whatever goes wrong here, the exit code is still the program's."""
    # Imported only now: NumPy starts threads, which would take the signals meant for the program.
    from rangesvc.cli.profile import _answer, _vendor_files
    from rangesvc.trace import TraceError

    try:
        logs = read_logs(str(folder))
        _vendor_files.collect(tool, folder, logs)
        for message in _outcome.describe(logs, tool, code):
            tell(message)
        if traces := [log.trace for log in logs if log.trace]:
            _answer.give(folder, traces)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TraceError, UsageError, OSError) as error:
        with suppress(OSError):  # the terminal may have hung up
            tell(f"no explanation: {error}")
