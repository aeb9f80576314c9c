"""Array kernels, and choosing one for each op."""
