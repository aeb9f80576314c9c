"""Lowering for a CUDA place. Nothing here imports CuPy or needs a device."""
