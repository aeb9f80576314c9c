"""Elementwise functions of floats that NumPy has no ufunc for."""

from __future__ import annotations

import importlib
from functools import cache, cached_property
from typing import Any

import numpy as np

from pir.core.definition import Namespace
from pir.core.types import FLOAT16, FLOAT32, Array, TensorType
from pir.core.value import Tensor
from pir.dialects.pd_op.elementwise import Elementwise, require_numbers


class FloatFormula(Elementwise):
    """Its `scalar` may use `m.erf`, `m.erfc` and `m.expit`. Its attributes are numbers."""

    typed_like = np.exp

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        require_numbers(attrs)
        return super().infer(*operands, **attrs)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        if arrays[0].dtype == FLOAT16:  # rounded once, as by a ufunc
            return self.kernel(xp, *(x.astype(FLOAT32) for x in arrays), **attrs).astype(FLOAT16)
        return self.scalar(_with_special_functions(xp), *arrays, **attrs)


class _WithSpecialFunctions:
    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(self._special if "erf" in name else self._xp, name)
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


_with_special_functions = cache(_WithSpecialFunctions)
