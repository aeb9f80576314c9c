"""The functions of `scipy.special`, for real numbers."""
