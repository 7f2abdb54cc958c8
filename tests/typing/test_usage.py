"""Users' type checkers see the whole API, and nothing that is not there."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def test_mypy_accepts_the_api_and_rejects_mistakes():
    # As for an installed package, errors inside rangesvc are not the user's.
    command = (sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", HERE / "usage.py")
    result = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
