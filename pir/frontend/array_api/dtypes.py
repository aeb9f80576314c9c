"""Dtypes and constants. They are NumPy's own."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from numpy import e, inf, isdtype, nan, newaxis, pi

from pir.core.building.value import Tensor, Value, is_weak
from pir.core.ir.types import DTYPES, DType, as_dtype
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import common_dtype
from pir.frontend.array_api.inspection import require_default

__all__ = [
    "astype", "can_cast", "e", "finfo", "iinfo", "inf", "isdtype", "nan", "newaxis", "pi",
    "result_type",
]  # fmt: skip
__all__ += [dtype.name for dtype in DTYPES]
globals().update({dtype.name: dtype.type for dtype in DTYPES})


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Value | np.ndarray | np.generic) else x)


def astype(x: Tensor, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    """`x` converted to `dtype`. Values never change, so `copy` makes no difference."""
    require_default(device)
    return pd_op.cast(x, dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arithmetic on these tensors, dtypes and Python numbers gives."""
    return common_dtype(*(x if is_weak(x) else _dtype_of(x).type() for x in arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether the dtype `to` holds every value of the tensor or dtype `from_`."""
    return np.can_cast(_dtype_of(from_), as_dtype(to))


def finfo(type: Any, /) -> np.finfo[Any]:
    """The precision and limits of a float dtype, or of a tensor's."""
    return np.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of a tensor's."""
    return np.iinfo(_dtype_of(type))
