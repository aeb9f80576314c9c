"""New tensors. Floats are float64 unless a dtype is given."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor, holds_values
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import FLOAT64, DType, as_dtype, as_ints
from pir.dialects import pd_op
from pir.dialects.pd_op import tril, triu
from pir.dialects.pd_op.indexing.take_and_tile import as_diagonal
from pir.dialects.pd_op.support.promotion import convert, floating, promote
from pir.frontend.array_api.inspection import require_default
from pir.frontend.array_api.manipulation import broadcast_arrays, unshared

__all__ = [
    "arange", "array", "asarray", "copy", "empty", "empty_like", "eye", "from_dlpack", "full",
    "full_like", "linspace", "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


class NeedsCopyError(Error, ValueError):
    """NumPy would refuse it too."""


@array_function
def asarray(
    obj: Any, /, dtype: Any = None, *, copy: bool | None = None, device: Any = None
) -> Tensor:
    """`obj` as a tensor that a traced value can index. Lists may hold traced values."""
    require_default(device)
    if copy is False and (not hasattr(obj, "dtype") or dtype not in (None, obj.dtype)):
        raise NeedsCopyError("this cannot become such an array without a copy")
    if dtype is not None and isinstance(obj, list | tuple) and holds_values(obj):
        obj = [asarray(item, dtype) for item in obj]
    elif dtype is not None and type(obj) in (int, float, complex, list, tuple):
        obj = _numbers_in(as_dtype(dtype), obj)
    tensor = as_tensor(obj)
    if dtype is not None:
        tensor = convert(tensor, as_dtype(dtype))
    return pd_op.assign(tensor) if copy else as_strong(tensor)


def _numbers_in(dtype: DType, numbers: Any) -> Any:
    """A Python number that does not fit is an error, where a cast would wrap it round."""
    try:
        return np.asarray(numbers, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise Error(f"{numbers!r:.60} is no array of {dtype}: {error}") from None


def array(obj: Any, /, dtype: Any = None) -> Tensor:
    """Like `asarray`, but always a copy."""
    return asarray(obj, dtype, copy=True)


def copy(x: Tensor, /) -> Tensor:
    """A copy of `x`."""
    return array(x)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """The contents of another library's array."""
    return asarray(x if holds_values(x) else np.from_dlpack(x), copy=copy, device=device)


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.generic)


@array_function
def full(shape: Any, fill_value: Tensor, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor with `fill_value`, which may be traced, broadcast to `shape`."""
    require_default(device)
    if _is_number(fill_value):
        return pd_op.full(shape, fill_value, np.result_type(fill_value) if dtype is None else dtype)
    return pd_op.assign(pd_op.expand(asarray(fill_value, dtype), shape))


@array_function
def full_like(x: Tensor, /, fill_value: Tensor, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor with the shape and by default the dtype of `x`, filled with `fill_value`."""
    require_default(device)
    if _is_number(fill_value):
        return pd_op.full_like(x, fill_value, dtype)
    x = as_tensor(x)
    return pd_op.assign(
        pd_op.expand_as(asarray(fill_value, x.dtype if dtype is None else dtype), x)
    )


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Zeros, by default float64."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Ones, by default float64."""
    return full(shape, 1.0, dtype, device=device)


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor to be filled in. It holds zeros."""
    return zeros(shape, dtype, device=device)


def zeros_like(x: Tensor, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Tensor, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype, device=device)


def empty_like(x: Tensor, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor like `x`, to be filled in. It holds zeros."""
    return zeros_like(x, dtype, device=device)


def arange(
    start: Tensor, stop: Tensor = None, step: Tensor = 1, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """From `start` up to but not including `stop`; given one bound, from 0 up to that.

    With traced bounds the size is dynamic, unless they are a constant apart.
    """
    require_default(device)
    return pd_op.arange(start, stop, step, dtype=dtype)


@array_function
def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """A matrix with ones on its `k`-th diagonal, and zeros elsewhere."""
    require_default(device)
    rows, columns = as_ints([n_rows, n_rows if n_cols is None else n_cols], "sizes")
    if min(rows, columns) < 0:
        raise Error(f"shape {[rows, columns]} has a negative size")
    return pd_op.cast(arange(columns) - arange(rows)[:, None] == as_diagonal(k), dtype or FLOAT64)


@array_function
def linspace(
    start: Tensor,
    stop: Tensor,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    endpoint: bool = True,
    device: Any = None,
) -> Tensor:
    """`num` evenly spaced values, along a new first axis. The ends may be traced."""
    if (num := operator.index(num)) < 0:
        raise Error(f"the number of values cannot be {num}")
    start, stop = map(floating, promote(start, stop))
    span = stop - start
    steps = pd_op.reshape(arange(num), (num, *[1] * span.ndim))
    values = convert(steps, span.dtype) * (span / max(num - endpoint, 1)) + start
    if endpoint and num > 1:
        values = pd_op.where(steps == num - 1, stop, values)
    if dtype is not None and as_dtype(dtype).kind in "iu":
        values = pd_op.floor(values)
    return asarray(values, dtype, device=device)


@array_function
def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. "xy" swaps the first two axes; "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise Error(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = ([-1 if k == axis else 1 for k in range(len(axes))] for axis in axes)
    return tuple(map(unshared, broadcast_arrays(*map(pd_op.reshape, arrays, shapes)), arrays))
