"""PyTorch support. Importing this package does not import torch."""

from rangesvc.torch._attach import attach as _attach  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc.torch._fx import annotate_graph
    from rangesvc.torch._modules import annotate_modules

__all__ = ["annotate_graph", "annotate_modules"]

_HOMES = {"annotate_graph": "_fx", "annotate_modules": "_modules"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            f"{name} needs torch: pip install 'rangesvc[torch]'", name="torch"
        ) from None
