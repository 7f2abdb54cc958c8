"""Live programs and `watch` itself, as children that a test drives line by line."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

PRELUDE = """
import asyncio, os, sys, threading, time
import rangesvc
from rangesvc import annotate

def pause():
    print(flush=True)
    sys.stdin.readline()

def spin(count, name="tick"):
    for _ in range(count):
        with annotate(name):
            pass
"""

# Rank 1 stops in its loader at step 3, and the others wait for it.
HUNG_RANK = """
is_stuck = os.environ["RANK"] == "1"
for number in rangesvc.steps(range(9)):
    with annotate("fetch"):
        if number == 3 and is_stuck:
            pause()
    with annotate("backward"), annotate("all_reduce"):
        if number == 3 and not is_stuck:
            pause()
pause()
"""


def eventually(condition):
    """Its first true value."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Program(subprocess.Popen):
    def until_paused(self):
        assert self.stdout.readline() == "\n"
        return self

    def go_on(self):
        self.stdin.write("\n")
        self.stdin.flush()
        return self

    def die(self):
        self.kill()
        self.wait()


class Watch(subprocess.Popen):
    def line(self):
        line = self.stdout.readline()
        assert line, "watch has ended"
        return line.rstrip("\n")

    def until_ready(self):
        self.early = []
        while not (line := self.line()).startswith("Watching"):
            self.early.append(line)
        self.url = (re.findall(r"http://\S+/metrics", line) or [None])[0]
        return self

    def next_dump(self):
        """What it says of the dump, and its path."""
        said = []
        while not (line := self.line()).startswith("Saved "):
            said.append(line)
        return "\n".join(said), line.removeprefix("Saved ")

    def samples(self):
        """By name and label values, which are in the order of their keys."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as response:
            families = text_string_to_metric_families(response.read().decode())
        pairs = [
            ((sample.name, *(value for _, value in sorted(sample.labels.items()))), sample.value)
            for family in families
            for sample in family.samples
        ]
        assert len(dict(pairs)) == len(pairs), "a series comes twice"
        return dict(pairs)

    def end(self, number=15):
        """The lines that were not read yet."""
        self.send_signal(number)
        rest = self.stdout.read()
        assert self.wait() == 0, rest
        return rest.splitlines()


class Host(contextlib.ExitStack):
    """Its children share one folder of live files, and end with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.live, self.dumps = folder, folder / "live", folder / "dumps"

    def launch(self, command, kind=Program, pass_fds=(), **variables):
        environment = {**os.environ, "RANGE_LIVE": str(self.live), "RANGE_LIVE_MB": "1"}
        environment |= {name: str(value) for name, value in variables.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        child = self.enter_context(
            kind(command, env=environment, cwd=self.folder, text=True, pass_fds=pass_fds, **pipes)
        )
        self.callback(child.kill)
        return child

    def start(self, program, **variables):
        """Gives it once it has paused."""
        return self.launch(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(program)], **variables
        ).until_paused()

    def job(self, program, size, **variables):
        return [self.start(program, RANK=rank, WORLD_SIZE=size, **variables) for rank in range(size)]

    def watch(self, *options, prefix=()):
        command = [*prefix, sys.executable, "-m", "rangesvc", "watch", "-o", str(self.dumps), *options]
        return self.launch(command, Watch).until_ready()
