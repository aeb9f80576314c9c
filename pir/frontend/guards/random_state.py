"""The random generators of Python and NumPy, whose state no attribute shows."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    return any(
        issubclass(kind, module.Generator | module.RandomState | module.BitGenerator)
        for module in _numpy_random()
    )


def global_generators() -> list[Any]:
    """Those behind `random.random` and `numpy.random.random`."""
    return [module.random.__self__ for module in (random, *_numpy_random())]


def state_of(generator: Any) -> object:
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(generator)


def _numpy_random() -> list[Any]:
    """It is slow to import, and until it is imported none of its generators exists."""
    return [np.random] if "numpy.random" in sys.modules else []
