"""The folder that `watch` saves dumps in. It removes only files that have a name of its own making."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal


class DumpFolder:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        # Hosts may share the folder, and each has its own allowance.
        self._host = re.sub(r"[^A-Za-z0-9.-]", "_", os.uname().nodename)
        self._name = re.compile(rf"(slow|hang)-\d{{8}}T\d{{6}}\.\d{{6}}Z-{re.escape(self._host)}\.json\.gz")

    def new_path(self, reason: Literal["slow", "hang"]) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{reason}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{self._host}.json.gz"

    def make_room_for(self, newest: Path) -> bool:
        """Removes the oldest dumps, those of hangs last. If `newest` alone is too large, only that goes."""
        room = self.most_bytes - newest.stat().st_size
        if room < 0:
            newest.unlink()
            return False
        for path, size in self._most_wanted_first():
            if path != newest and (room := room - size) < 0:
                path.unlink(missing_ok=True)
        return True

    def _most_wanted_first(self) -> list[tuple[Path, int]]:
        found = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                if self._name.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                    found.append((path, status.st_size))
        return sorted(found, key=lambda each: (each[0].name.startswith("hang"), each[0].name), reverse=True)
