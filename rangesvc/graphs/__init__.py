"""Capture mode: the ranges of every node of a CUDA or HIP graph."""
