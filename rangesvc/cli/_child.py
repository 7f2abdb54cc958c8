"""Runs a program so that its caller can hardly tell that we are in between."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

from rangesvc.cli._messages import UsageError

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = {*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}


def run_child(
    command: Sequence[str],
    environment: Mapping[str, str],
    send: Callable[[subprocess.Popen[bytes], int], None] = subprocess.Popen.send_signal,
) -> int:
    """Wait for `command`, passing signals on. Return its exit code, or minus the signal that killed it."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the exit code would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = subprocess.Popen(
                command,
                env=environment,
                close_fds=False,  # the shell's <(...) and launchers' sockets are meant for the program
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except OSError as error:
            raise cannot_run(command[0], error.strerror) from None
        while child.poll() is None:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo in _FORWARDED and not _child_has_it_too(received, child.pid):
                send(child, received.si_signo)
        # A signal to the whole group may have ended the child before we took our own copy.
        while signal.sigtimedwait(awaited, 0):
            pass
        return child.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def cannot_run(program: str, reason: str | None) -> UsageError:
    hint = f". Try: python {program}" if program.endswith(".py") else ""
    return UsageError(f"cannot run {program}: {reason}{hint}")


def _child_has_it_too(received: signal.struct_siginfo, pid: int) -> bool:
    """A terminal signals its whole foreground group, and a second Ctrl-C would cut a clean-up short."""
    from_terminal = received.si_signo in _FROM_KEYBOARD and received.si_code > 0  # sent by the kernel
    return received.si_pid == pid or (from_terminal and os.getpgid(pid) == os.getpgrp())


def end_like_child(code: int) -> int:
    """Return the exit code, or die of the child's signal: a shell's loop stops on Ctrl-C only then."""
    if code >= 0:
        return code
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump would replace the child's
    if -code != signal.SIGKILL:
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
    return 128 - code  # a container's first process outlives its own signals
