"""Hears the real `nvtx` package. Importing this imports it.

Each call still goes to the NVTX tool, as it did, and then to every backend but ours for NVTX. Classes and
functions change in place, because the program may hold them already.
"""

import nvtx

from rangesvc._nvtx.listening import _annotations, _domains, _functions

__all__ = ["install"]


def install() -> None:
    if nvtx.enabled():  # under NVTX_DISABLE the package is all stubs, as the user asked
        for part in (_domains, _functions, _annotations):
            part.install()
