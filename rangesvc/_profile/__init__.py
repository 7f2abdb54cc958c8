"""The part of `rangesvc profile` that runs in the program: it has a tool record a window of steps.

The command sets `RANGE_PROFILE` to `TOOL:FOLDER`. Each process that makes a step keeps a `Log` in that
folder, from which the command learns its rank and how far it got.
"""

from rangesvc._profile._follower import attach
from rangesvc._profile._log import LOGS, Log, read_logs
from rangesvc._profile._nsys import NSYS_TRIGGER

__all__ = ["LOGS", "NSYS_TRIGGER", "Log", "attach", "read_logs"]
