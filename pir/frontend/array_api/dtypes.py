"""Dtypes and constants. They are NumPy's own."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from numpy import (
    bool,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    nan,
    newaxis,
    pi,
    uint8,
)

from pir.core.types import DType, as_dtype
from pir.core.value import Tensor, Value, is_weak
from pir.dialects import pd_op
from pir.dialects.pd_op.promotion import common_dtype

__all__ = [
    "astype", "bool", "can_cast", "e", "finfo", "float16", "float32", "float64", "iinfo", "inf",
    "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi", "result_type", "uint8",
]  # fmt: skip


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Value | np.ndarray | np.generic) else x)


def astype(x: Tensor, dtype: Any, /, *, copy: builtins.bool = True) -> Tensor:
    """`x` converted to `dtype`. Values never change, so `copy` makes no difference."""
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
