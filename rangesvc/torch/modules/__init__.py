"""Ranges for a model's modules, its optimizer and DDP. Importing this package imports torch.

`annotate_modules` does one model, and `annotate_every_model` each that the program goes on to call.
The other names let the training loop be followed through the same wrappers.
"""

from rangesvc.torch.modules._annotate import annotate_modules
from rangesvc.torch.modules._living import Living
from rangesvc.torch.modules._roots import annotate_every_model, decorate_model_calls, on_new_model
from rangesvc.torch.modules._training import wrap_step

__all__ = [
    "Living",
    "annotate_every_model",
    "annotate_modules",
    "decorate_model_calls",
    "on_new_model",
    "wrap_step",
]
