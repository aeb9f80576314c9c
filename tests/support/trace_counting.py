"""Counting how often `jit` traces a function."""

import pir


def counted(function):
    """`function` under jit, and a list with an item for each time that it was traced."""
    traces = []
    return pir.jit(lambda *args: (traces.append(1), function(*args))[1]), traces
