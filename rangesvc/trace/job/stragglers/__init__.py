"""Finds the ranks that the others wait for. docs/reference/attribution.md states the method.

`compare_ranks` fills in a summary's stragglers and each range's spread. It lines up the ranks' steps
(`_grid`), splits each step into waits and work (`_accounts`), finds who waits least (`_lateness`,
`_recurrence`, `_scheduler`), and asks where that rank's time went instead (`_cause`). `_hangs` judges a job
that stopped. `set_spreads` gives only the spreads, for rows that were merged afterwards.
"""

from rangesvc.trace.job.stragglers._compare import compare_ranks, set_spreads

__all__ = ["compare_ranks", "set_spreads"]
