"""Runs experiments in the user's process. `start` takes the `Plan` that `rangesvc causal run` made."""

from rangesvc.causal.runtime._experiments import LEAST_VISITS, Plan
from rangesvc.causal.runtime._session import start

__all__ = ["LEAST_VISITS", "Plan", "start"]
