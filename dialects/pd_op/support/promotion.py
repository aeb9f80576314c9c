"""NumPy 2's dtype rules. Ops take exact dtypes, so building one inserts the casts."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value, is_weak
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.types import BOOL, FLOAT64, DType, as_dtype, working_dtype

# A dtype, or `int`, `float` or `complex` for a Python number.
Kind: TypeAlias = Any


def as_operand(x: Any) -> Tensor:
    """Like `as_tensor`, but a Python number stays one until its dtype is settled."""
    return x if is_weak(x) else as_tensor(x)


def kind_of(x: Tensor) -> Kind:
    if not is_weak(x):
        return x.dtype
    if isinstance(x, Value):
        return {"b": BOOL, "i": int, "f": float, "c": complex}[x.dtype.kind]
    kind = type(unwrapped(x))
    return BOOL if kind is bool else kind


def is_complex(x: Tensor) -> bool:
    return np.dtype(kind_of(x)).kind == "c"


def common_dtype(*operands: Tensor) -> DType:
    kinds = map(kind_of, operands)
    return as_dtype(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))


@lru_cache(maxsize=None, typed=True)  # typed, since a dtype can equal `int` or `float`
def ufunc_dtypes(ufunc: np.ufunc, *kinds: Kind) -> tuple[DType, ...]:
    """The dtypes in which `ufunc` takes such operands, then that of its result."""
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        return tuple(map(as_dtype, ufunc.resolve_dtypes((*kinds, None))))
    except TypeError:
        listed = " and ".join(np.dtype(kind).name for kind in kinds)
        raise Error(f"it is not defined for {listed}", hint="convert with astype") from None


def convert(x: Tensor, dtype: DType) -> Tensor:
    """`x` in `dtype`. As in NumPy, a Python integer that does not fit is an error."""
    if is_weak(x) and not isinstance(x, Value):
        return lookup("pd_op.full")((), x, dtype)
    if x.dtype == dtype:
        return x
    narrows = is_weak(x) and x.dtype.kind == "i" and dtype.kind in "iu"
    return lookup("pd_op.narrow" if narrows else "pd_op.cast").build(x, dtype=dtype)


def floating(x: Tensor) -> Tensor:
    """Integers and bools as float64."""
    return x if x.dtype.kind in "fc" else convert(x, FLOAT64)


def widened(x: Tensor) -> Tensor:
    return convert(x, working_dtype(x.dtype))


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def promote(*operands: Any) -> list[Tensor]:
    """The operands in their common dtype."""
    if not operands:
        raise Error("it needs at least one operand")
    loose = [as_operand(x) for x in operands]
    dtype = common_dtype(*loose)
    return [convert(x, dtype) for x in loose]
