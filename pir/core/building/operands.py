"""What users pass to an op, as arrays or as values of the program being built."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.builder import is_building, state
from pir.core.building.value import Tensor, Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.ir.dynamic_sizes import require_known
from pir.core.ir.registry import lookup
from pir.core.ir.types import Array, as_dtype
from pir.core.support.dlpack import is_on_gpu, on_host

_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "matmul", "array_ufunc", "array_function")
_ARITHMETIC = [f"__{name}__" for name in _OPERATORS]


def as_array(x: Any) -> Array:
    """An array of a supported dtype, from anything that NumPy reads as one."""
    require_known(x)
    if type(x) is not np.ndarray and hasattr(type(x), "__dlpack__"):
        if is_on_gpu(x):
            hint = "run with place=pir.CUDAPlace(0), or bring the array over with its .get()"
            raise Error("this array is on a GPU, but is needed on the host", hint=hint)
        x = x if hasattr(x, "__array__") else np.from_dlpack(x)
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise Error(f"this {type(x).__name__} is not an array: {error}") from None
    if array is not x:
        _require_plain_meaning(x)
    if array.dtype.kind in "OUS":
        raise Error(f"expected an array or a number that fits 64 bits, not {x!r:.60}")
    return array.astype(as_dtype(array.dtype), copy=False)


def _require_plain_meaning(x: Any) -> None:
    """Refuse a type with arithmetic of its own, which the plain array of its elements would lose.

    `*` of a `numpy.matrix` is a matrix product, and pandas aligns by label and skips NaN.
    """
    kind = type(x)
    if not hasattr(kind, "__array__") or isinstance(x, np.generic) or is_weak(x):
        return
    if hasattr(kind, "__dlpack__") and not isinstance(x, np.ndarray):  # another library's tensor
        return
    if all(getattr(kind, name, None) in (None, getattr(np.ndarray, name)) for name in _ARITHMETIC):
        return
    if hasattr(kind, "mask") and isinstance(x, np.ma.MaskedArray):  # np.ma is slow to import
        hint = "pass array.filled(value), or np.asarray(array) to ignore the mask"
        raise Error("a masked array would lose its mask", hint=hint)
    raise Error(
        f"the operators and methods of a {kind.__name__} do not mean what an array's do",
        hint="if a plain array is meant, pass np.asarray(x), or x.to_numpy() for pandas",
    )


def as_tensor(x: Any) -> Tensor:
    """`x` as a value if a program is being built, and otherwise as an array."""
    if isinstance(x, Value):
        return x
    if isinstance(x, list | tuple) and holds_values(x):
        return lookup("pd_op.stack")(list(map(as_strong, x)))
    if not is_building():
        return as_array(x)
    if state.as_input and is_on_gpu(x):  # so that it stays there
        return state.as_input(x)
    array = as_array(on_host(x))
    if array.ndim == 0:
        return lookup("pd_op.full")((), array.item(), array.dtype)
    return lookup("pd_op.assign_value").build(values=array)


def as_strong(x: Any) -> Tensor:
    """Like `as_tensor`, but a traced Python number too keeps its dtype, as in `numpy.asarray`."""
    x = as_tensor(x)
    return lookup("pd_op.assign")(x) if is_weak(x) else x


def holds_values(x: Any) -> bool:
    """An array on a GPU counts as one: NumPy cannot read it either."""
    if isinstance(x, list | tuple):
        return any(map(holds_values, x))
    return isinstance(x, Value) or is_on_gpu(x)
