"""A program run on the code of its bucket, with poison values in the padding."""

import random

import numpy as np

import pir
from pir.interpreter.cache.buckets import Borrowed
from pir.interpreter.executor.executable import Executable
from pir.lowering.buckets.rewriting import bucketed
from pir.lowering.pipeline import lower


class _Steady:
    """Treats a fixed subset of the sizes and constants as varying."""

    def __init__(self, seed):
        self.seed = seed

    def __contains__(self, part):
        return random.Random(f"{self.seed} {part}").random() < (0, 0.5, 0.8)[self.seed % 3]


def _poisoned(array, capacity):
    poison = {"f": np.nan, "i": -100}.get(array.dtype.kind, 200)
    padded = np.full(capacity, poison, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class PaddedCore:
    """`fit` is None for a program that has no bucket."""

    def __init__(self, program, feed, seed):
        self.source = program
        shapes = {name: x.shape for name, x in feed.items()}
        padded, self.fit = bucketed(program, shapes, _Steady(seed)) or (None, None)
        if self.fit:
            self.call = Borrowed(Executable(lower(padded, {}, pir.CPUPlace(), True)), self.fit)

    def run(self, feed):
        arrays = [*map(_poisoned, map(feed.get, self.source.feeds), self.fit.capacities)]
        return dict(zip(self.source.fetches, self.call(arrays)))
