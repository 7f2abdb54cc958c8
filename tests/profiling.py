"""Runs `rangesvc profile` as a user would."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "rangesvc", "profile"]


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def told(self):
        return "\n".join(line for line in self.stderr.splitlines() if line.startswith("rangesvc: "))

    @property
    def words(self):
        """The output, without the breaks that wrap it."""
        return " ".join(self.stdout.split())


def environment(*tools, **variables):
    """A report of nsys stores the environment, so this passes little on."""
    folders = [*(str(Path(tool).parent) for tool in tools), os.environ["PATH"]]
    kept = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    base = {"PATH": os.pathsep.join(folders), "PYTHONPATH": ROOT, "OMP_NUM_THREADS": 1}
    return {name: str(value) for name, value in {**kept, **base, **variables}.items()}


def write_program(folder, source):
    (folder / "program.py").write_text(textwrap.dedent(source))
    return [sys.executable, "program.py"]


def profile(folder, *arguments, env=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        env=env or environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def files_in(folder):
    """Less the report, which needs Plotly."""
    return sorted(path.name for path in folder.iterdir() if path.name != "report.html")


def steps_by_rank(folder, **options):
    from rangesvc.trace import summarise

    summary, found = summarise([str(folder)], **options), {}
    for step in summary.steps:
        if not step.unfinished:
            found.setdefault(summary.sources[step.source].job_rank, []).append(step.number)
    return found


def counts(folder, **options):
    from rangesvc.trace import summarise

    return {"/".join(row.path): row.count for row in summarise([str(folder)], **options).ranges}
