"""Indexing kernels for CuPy, on which an index out of range wraps and repeated writes race."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

from pir.core.definition import Namespace, Rule
from pir.core.diagnostics.errors import OutOfRangeError
from pir.core.ir.types import INT32, INT64, Array, Shape, TensorType
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.array_namespace import ArrayMath
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.indexing.read_write import index_operands
from pir.dialects.pd_op.indexing.subscript_analysis import Pick, Selection
from pir.dialects.pd_op.indexing.subscript_encoding import OPERAND, fill, with_axes


def bound_operands(op: Op) -> Sequence[int]:
    """The index operands that bound a slice, and so decide a size."""
    if not (positions := index_operands(op)):
        return ()
    subscript = fill(op.attrs["key"], list(map(Pick, positions)))
    parts = (part for part in subscript if isinstance(part, slice))
    bounds = (bound for part in parts for bound in (part.start, part.stop, part.step))
    return [bound.operand for bound in bounds if isinstance(bound, Pick)]


class _Gathered(NamedTuple):
    """A dynamic slice whose start is on the device, as a gather and the remaining subscript."""

    axis: int
    positions: Array
    indices: Sequence[Array]
    key: str


def _window(xp: Namespace, key: str, indices: Sequence[Array], shape: Shape) -> _Gathered | None:
    for k, (window, axis) in enumerate(with_axes(fill(key, indices), len(shape))):
        if isinstance(window, Window) and isinstance(window.start, xp.ndarray):
            start, error = window.start.astype(INT64), partial(window.error, axis, shape[axis])
            if not window.fits(0, shape[axis]):  # nor does it anywhere else
                raise error()
            xp.require(window.fits(start, shape[axis]), error)
            parts, others = key.split(","), list(indices)
            del others["".join(parts[:k]).count(OPERAND)]
            parts[k] = ":"
            positions = start + xp.arange(window.size, dtype=INT64) * window.step
            return _Gathered(axis, positions, others, ",".join(parts))
    return None


def _through_windows(update: Rule) -> Rule:
    """An update of a dynamic slice whose start is on the device: gather, update, scatter."""

    @wraps(update)
    def kernel(
        xp: Namespace, x: Array, value: Array, *indices: Array, key: str, inplace: bool = False
    ) -> Any:
        if (window := _window(xp, key, indices, x.shape)) is None:
            return update(xp, x, value, *indices, key=key, inplace=inplace)
        part = x.take(window.positions, window.axis)
        part = kernel(xp, part, value, *window.indices, key=window.key, inplace=True)
        out: Any = x if inplace else x.copy()
        out[(*[slice(None)] * window.axis, window.positions)] = part
        return out

    return kernel


def _checked(xp: Namespace, key: str, indices: Sequence[Any], shape: Shape) -> dict[int, Array]:
    """The index arrays on the device, by axis. CuPy itself checks Python's integers."""
    entries = with_axes(fill(key, indices), len(shape))
    arrays = {axis: entry for entry, axis in entries if isinstance(entry, xp.ndarray)}
    for axis, array in arrays.items() if all(x.size for x in arrays.values()) else ():
        error = partial(OutOfRangeError.of, axis=axis, size=shape[axis])
        if not shape[axis]:  # there is nothing to wrap round to
            raise error(int(array.ravel()[0]))
        xp.require_within(array, -shape[axis], shape[axis] - 1, error)
    return arrays


def _numbers(xp: Namespace, indices: Sequence[Array]) -> list[Any]:
    """CuPy would upload a NumPy array of rank 0, and then let it wrap."""
    return [x if isinstance(x, xp.ndarray) else int(x) for x in indices]


def index(xp: Namespace, x: Array, *indices: Array, key: str) -> Any:
    if window := _window(xp, key, indices, x.shape):
        return index(xp, x.take(window.positions, window.axis), *window.indices, key=window.key)
    numbers = _numbers(xp, indices)
    _checked(xp, key, numbers, x.shape)
    return pd_op.index.kernel(xp, x, *numbers, key=key)


@_through_windows
def index_put(
    xp: Namespace, x: Array, value: Array, *indices: Array, key: str, inplace: bool = False
) -> Any:
    """Every write to one element is given the value of the last."""
    numbers = _numbers(xp, indices)
    arrays = _checked(xp, key, numbers, x.shape)
    if value.size > 1 and math.prod(array.size for array in arrays.values()) > 1:
        selection = Selection(key, x.shape, [TensorType(i.shape, i.dtype) for i in indices])
        first, among = selection.array_position, selection.array_shape
        subscript, count = tuple(arrays.values()), math.prod(among)
        writer = xp.empty([x.shape[axis] for axis in arrays], INT64)
        writer[subscript] = -1
        xp.maximum.at(writer, subscript, xp.arange(count, dtype=INT64).reshape(among))
        shape = (1,) * (len(selection.shape) - value.ndim) + value.shape
        before, after = shape[:first], shape[first + len(among) :]
        lined_up = xp.broadcast_to(value, before + among + after).reshape((*before, count, *after))
        value = lined_up.take(writer[subscript], first)
    return pd_op.index_put.kernel(xp, x, value, *numbers, key=key, inplace=inplace)


@_through_windows
def index_add(
    xp: Namespace, x: Array, value: Array, *indices: Array, key: str, inplace: bool = False
) -> Any:
    """`add.at` has no loop for bools, complex numbers or integers of less than 32 bits."""
    numbers = _numbers(xp, indices)
    if x.dtype.kind == "c" and any(i.ndim for i in indices):
        parts = ((x.real, value.real), (x.imag, value.imag))
        return ArrayMath(xp).complex(*(index_add(xp, *each, *indices, key=key) for each in parts))
    add = partial(pd_op.index_add.kernel, xp, key=key)
    if not _checked(xp, key, numbers, x.shape) or x.dtype.kind == "f" or x.dtype.itemsize >= 4:
        return add(x, value, *numbers, inplace=inplace)
    return add(x.astype(INT32), value.astype(INT32), *numbers, inplace=True).astype(x.dtype)
