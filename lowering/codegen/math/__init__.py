"""Elementary functions on float32 and float64 lanes, within 4 ulp over their whole range.

An element gets the same result in a vector of any width, and on any processor that has a fused
multiply-add.
"""
