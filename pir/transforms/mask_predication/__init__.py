"""Mask predication: give `x[mask]` and `x[i:j]` static shapes, so that they can be compiled.

Instead of compacting the selected rows, keep all rows and pass the mask along. An op that combines
rows sees its neutral element in those that are masked out:

    y = x[nonzero(mask)] : ?xf32         y = where(mask, x, 0) : 8xf32
    s = sum(y)                     =>    s = sum(y)
"""
