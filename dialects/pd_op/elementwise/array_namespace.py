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
from pir.core.ir.types import Array, complex_dtype


def scipy_module(xp: Namespace, name: str) -> Namespace:
    """SciPy's, or CuPy's copy of it. They are slow to import, so that waits for a kernel."""
    return importlib.import_module(f"scipy.{name}" if xp is np else f"cupyx.scipy.{name}")


class ArrayMath:
    e, inf, nan, pi = np.e, np.inf, np.nan, np.pi

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        library = self.special if name in ("erf", "erfc") else self._xp
        vars(self)[name] = found = getattr(library, name)
        return found

    @cached_property
    def special(self) -> Namespace:
        return scipy_module(self._xp, "special")

    def expit(self, x: Array) -> Tensor:
        """Faster than SciPy's, and it keeps subnormal results."""
        growth = self._xp.exp(self._xp.minimum(x, 40))
        growth /= 1 + growth
        return growth

    def complex(self, real: Array, imag: Array) -> Tensor:
        pairs = self._xp.stack(self._xp.broadcast_arrays(real, imag), -1)
        return self._xp.ascontiguousarray(pairs).view(complex_dtype(real.dtype))[..., 0]

    def require(self, holds: Array, error: Callable[[], Error]) -> None:
        if not holds.all():
            raise error()


array_math = cache(ArrayMath)
