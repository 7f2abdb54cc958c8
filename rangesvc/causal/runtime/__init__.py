"""Runs experiments in the user's process. `start` takes the `Plan` that `rangesvc causal run` made.

`read_seen` gives what the program saw, which explains a run that made no experiment.
"""

from rangesvc.causal.runtime._experiments import LEAST_VISITS, Plan
from rangesvc.causal.runtime._seen import SEEN_VARIABLE, Seen, read_seen
from rangesvc.causal.runtime._session import start

__all__ = ["LEAST_VISITS", "SEEN_VARIABLE", "Plan", "Seen", "read_seen", "start"]
