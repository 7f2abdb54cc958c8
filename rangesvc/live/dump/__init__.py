"""Turns the recent past of live processes into a recording.

`take_snapshot` reads one process, and `write_recording` puts any number of those in one file.
"""

from rangesvc.live.dump._recording import Written, write_recording
from rangesvc.live.dump._snapshot import Kept, Snapshot, take_snapshot
from rangesvc.live.dump._verdicts import Verdicts, verdicts_on

__all__ = ["Kept", "Snapshot", "Verdicts", "Written", "take_snapshot", "verdicts_on", "write_recording"]
