"""Hears the annotations that torch offers. Importing this imports torch."""

from rangesvc.torch.listening._cuda_nvtx import hear_cuda_nvtx
from rangesvc.torch.listening._record_function import hear_record_function

__all__ = ["hear_cuda_nvtx", "hear_record_function"]
