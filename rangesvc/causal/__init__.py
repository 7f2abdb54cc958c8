"""Causal experiments: what would the program gain if a range were faster?

`runtime/` runs the experiments in the user's process, and `profiles/` reads their results afterwards.
The two meet only in the `.coz` file, so this package imports neither.
"""
