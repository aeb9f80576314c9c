"""Running on a CUDA device, through CuPy."""
