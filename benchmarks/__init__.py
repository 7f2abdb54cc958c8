"""Costs beside a peer's, measured in the same run. `make bench` prints them."""
