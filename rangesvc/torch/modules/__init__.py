"""Ranges for a model's modules, its optimizer and DDP. Importing this package imports torch.

`annotate_modules` does one model, and `annotate_every_model` each that the program goes on to call.
"""

from rangesvc.torch.modules._annotate import annotate_modules
from rangesvc.torch.modules._roots import annotate_every_model

__all__ = ["annotate_every_model", "annotate_modules"]
