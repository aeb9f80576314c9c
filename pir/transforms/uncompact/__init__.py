"""`x[mask]` in a static shape: all rows stay where they are, and the mask goes along with them."""
