"""The `m` of scalar formulas, on arrays: NumPy or CuPy, with what native code has besides."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from pir.core.building.value import Tensor
from pir.core.definition import Namespace
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array


class ArrayMath:
    e, inf, nan, pi = np.e, np.inf, np.nan, np.pi

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        library = self._special if name in ("erf", "erfc") else self._xp
        vars(self)[name] = found = getattr(library, name)
        return found

    @cached_property
    def _special(self) -> Namespace:
        """SciPy is slow to import, so that waits until a kernel needs it."""
        return importlib.import_module("scipy.special" if self._xp is np else "cupyx.scipy.special")

    def expit(self, x: Array) -> Tensor:
        """Faster than SciPy's, and it keeps subnormal results."""
        growth = self._xp.exp(self._xp.minimum(x, 40))
        growth /= 1 + growth
        return growth

    def require(self, holds: Array, error: Callable[[], Error]) -> None:
        if not holds.all():
            raise error()


array_math = cache(ArrayMath)
