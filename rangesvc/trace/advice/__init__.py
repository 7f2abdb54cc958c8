"""rangesvc.trace.advice."""

from rangesvc.trace.advice._advise import VERDICTS, Advice, advise
from rangesvc.trace.advice._step import matches

__all__ = ["VERDICTS", "Advice", "advise", "matches"]
