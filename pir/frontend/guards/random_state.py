"""The random generators of Python and NumPy, whose state no attribute shows."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    kinds = [(x.Generator, x.RandomState, x.BitGenerator, x.SeedSequence) for x in _numpy_random()]
    return issubclass(type(value), (random.Random, *kinds))


def global_state() -> object:
    """Of the generators behind `random.random` and `numpy.random.random`."""
    return random.getstate(), [pickle.dumps(x.get_state()) for x in _numpy_random()]


def _numpy_random() -> list[Any]:
    """It is slow to import, and until it is imported none of its generators exists."""
    return [np.random] if "numpy.random" in sys.modules else []
