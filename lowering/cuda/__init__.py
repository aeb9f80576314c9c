"""Lowering for a CUDA place. Only the kernels, once they run, need CuPy or a device."""
