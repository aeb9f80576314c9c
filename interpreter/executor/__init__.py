"""Running a kernel program as generated Python, on NumPy or CuPy."""
