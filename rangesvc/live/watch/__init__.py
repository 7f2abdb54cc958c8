"""What `rangesvc watch` keeps of the processes that it follows.

Each process has a `SlowRanges` and a `Progress`, and `find_stalls` judges jobs by those. `Metrics` adds them
all up for Prometheus, and a `DumpFolder` bounds what is saved.
"""

from rangesvc.live.watch._folder import DumpFolder
from rangesvc.live.watch._metrics import Metrics
from rangesvc.live.watch._progress import Progress
from rangesvc.live.watch._slow import Limit, Slow, SlowRanges
from rangesvc.live.watch._stalls import Stall, find_stalls

__all__ = ["DumpFolder", "Limit", "Metrics", "Progress", "Slow", "SlowRanges", "Stall", "find_stalls"]
