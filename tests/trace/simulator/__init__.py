"""Seeded jobs whose truth is known, because it was planted.

`scenario` draws a job, `training` runs it on the hosts and GPUs of `cluster`, and `files` writes what a
profiler would. None of them imports rangesvc. `scoring` holds rangesvc's verdicts against the truth, and
`python -m tests.trace.simulator.scoring FIRST LAST` prints the score of other seeds.
"""
