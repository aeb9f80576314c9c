"""NumPy's subscripts."""
