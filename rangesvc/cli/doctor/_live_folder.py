"""What is in the folder that `top` and `where` read."""

from __future__ import annotations

import shutil
from typing import Any

from rangesvc.cli._live import Processes


def examine_live_folder() -> dict[str, Any]:
    counts = dict.fromkeys(("running", "stopped", "dead"), 0)
    errors: list[str] = []
    report: dict[str, Any] = {"folder": None, "free_mb": None, "processes": counts, "errors": errors}
    try:
        with Processes(report=errors.append) as processes:
            report["folder"] = str(processes.folder)
            for state in processes.read(lambda file: file.process().state):
                counts[state] += 1
        folder = processes.folder.absolute()
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        report["free_mb"] = shutil.disk_usage(existing).free // 2**20
    except OSError as error:
        errors.append(str(error))
    return report
