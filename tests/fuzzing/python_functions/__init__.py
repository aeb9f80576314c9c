"""Differential testing of capture: `jit(f)` must do what a random Python function `f` does.

`generator` writes the source of `f` from the templates in `grammar`, `oracle` compares the two
runs and checks gradients, and `shrinking` reduces a source that fails.
"""
