"""The random generators of Python and NumPy, whose state no attribute shows."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    kinds = [(x.Generator, x.RandomState, x.BitGenerator) for x in _numpy_random()]
    return issubclass(type(value), (random.Random, *kinds))


def global_generators() -> list[Any]:
    """Those behind `random.random` and `numpy.random.random`."""
    return [module.random.__self__ for module in (random, *_numpy_random())]


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    generator = getattr(generator, "bit_generator", generator)
    return pickle.dumps(generator.state if hasattr(generator, "state") else generator.get_state())


def restore(generator: Any, state: Any) -> None:
    generator = getattr(generator, "bit_generator", generator)
    if hasattr(generator, "state"):
        generator.state = pickle.loads(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(pickle.loads(state))
    elif state is not None:
        generator.setstate(state)


def _numpy_random() -> list[Any]:
    """It is slow to import, and until it is imported none of its generators exists."""
    return [np.random] if "numpy.random" in sys.modules else []
