"""Ranges in a backward pass, for the autograd nodes that a forward range made.

`BackwardScope` is what `annotate(..., backward=True)` returns, and `backward_of` names a backward range.
Neither imports torch, and the other names do. Once `install` has returned true, `begin_forward` and
`end_forward` say where nodes are made. `REDUCED_BY` marks the gradients that DDP reduces.
"""

from rangesvc.torch.backward._scope import BackwardScope, backward_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc.torch.backward._forward_log import begin_forward, end_forward
    from rangesvc.torch.backward._pass import REDUCED_BY, install
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("begin_forward", "end_forward"):
            return getattr(import_module(f"{__name__}._forward_log"), name)
        if name in ("REDUCED_BY", "install"):
            return getattr(import_module(f"{__name__}._pass"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["REDUCED_BY", "BackwardScope", "backward_of", "begin_forward", "end_forward", "install"]
