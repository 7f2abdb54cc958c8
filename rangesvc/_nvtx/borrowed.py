"""The names that come straight from the nvtx package."""

from importlib import import_module


def __getattr__(name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        return getattr(import_module("nvtx"), name)
    except ImportError as error:
        raise AttributeError(f"rangesvc.{name} needs the nvtx package: pip install nvtx") from error
