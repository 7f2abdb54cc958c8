"""Ranges in a backward pass, for the autograd nodes that a forward range made.

`BackwardScope` is what `annotate(..., backward=True)` returns, and `backward_of` names a backward range.
Neither imports torch, and the other names do. Once `install` has returned true, `begin_forward` and
`end_forward` say where nodes are made. `REDUCED_BY` marks the gradients that DDP reduces,
and `DDP_WAIT` is the range of the wait for them.
"""

from rangesvc._util import lazy_names
from rangesvc.torch.backward._scope import BackwardScope, backward_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rangesvc.torch.backward._forward_log import begin_forward, end_forward
    from rangesvc.torch.backward._pass import DDP_WAIT, REDUCED_BY, install
else:
    __getattr__ = lazy_names(
        __name__, _forward_log="begin_forward end_forward", _pass="DDP_WAIT REDUCED_BY install"
    )

__all__ = [
    "DDP_WAIT",
    "REDUCED_BY",
    "BackwardScope",
    "backward_of",
    "begin_forward",
    "end_forward",
    "install",
]
