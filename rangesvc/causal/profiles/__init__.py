"""Reads causal profiles, from rangesvc, Coz, rocprof-sys or omnitrace, and makes curves of them.

`read_profiles` finds and reads files as `Trial`s, and `read_own_profile` reads the one that a run adds to.
`build_curves` gives a `Curve` for each range and progress point, and `sort_curves` puts them in one of the
`ORDERS`. A file that cannot be used raises `ProfileError`. Nothing here loads NumPy.
"""

from rangesvc.causal.profiles._curves import ORDERS, Curve, Point, build_curves, sort_curves
from rangesvc.causal.profiles._files import read_own_profile, read_profiles
from rangesvc.causal.profiles._trials import ProfileError, Trial

__all__ = [
    "ORDERS",
    "Curve",
    "Point",
    "ProfileError",
    "Trial",
    "build_curves",
    "read_own_profile",
    "read_profiles",
    "sort_curves",
]
