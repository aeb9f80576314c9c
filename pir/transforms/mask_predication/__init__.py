"""`x[mask]` and `x[i:j]` in a static shape: all rows stay in place, and a mask goes with them."""
