"""Generators for matrix products, convolution, pooling and sorting."""
