"""rangesvc.trace.advice."""

from rangesvc.trace.advice._advise import VERDICTS, Advice, Blocker, Stretch, advise
from rangesvc.trace.advice._step import matches

__all__ = ["VERDICTS", "Advice", "Blocker", "Stretch", "advise", "matches"]
