"""PyTorch support. Importing this package does not import torch."""
