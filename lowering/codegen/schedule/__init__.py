"""Fusing, ordering and tiling the loops over large tensors."""
