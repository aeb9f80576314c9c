"""Rearranging, joining and selecting elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor, holds_values
from pir.core.building.transactions import array_function
from pir.core.building.value import At as at
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, as_ints
from pir.dialects import pd_op
from pir.dialects.pd_op import flip, take_along_axis
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes as broadcast
from pir.dialects.pd_op.support.shape_rules import is_static, normalise_axes, normalise_axis

__all__ = [
    "at", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "concatenate",
    "expand_dims", "flip", "hstack", "matrix_transpose", "moveaxis", "pad", "permute_dims", "ravel",
    "repeat", "reshape", "roll", "split", "squeeze", "stack", "swapaxes", "take", "take_along_axis",
    "tile", "transpose", "unstack", "vstack",
]  # fmt: skip

_NEGATIVE_REPEATS = "repeats cannot be negative"


def unshared(result: Tensor, x: Tensor) -> Tensor:
    """Outside a trace, ops may give a view of `x` where NumPy's function gives a new array."""
    if not isinstance(result, np.ndarray):
        return result
    is_new = result.flags.writeable and not np.may_share_memory(result, x)
    return result if is_new else result.copy()


def take(x: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    """The entries of `x` at `indices` along `axis`; with None, those of `x` flattened."""
    return unshared(pd_op.take(x, indices, axis), x)


def reshape(x: Tensor, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The elements of `x` in row-major order, in `shape`. One size may be -1, to be inferred."""
    return pd_op.assign(pd_op.reshape(x, shape)) if copy else pd_op.reshape(x, shape)


def ravel(x: Tensor, /) -> Tensor:
    """The elements of `x` in row-major order, as a vector."""
    return pd_op.reshape(x, -1)


def expand_dims(x: Tensor, /, axis: Any = 0) -> Tensor:
    """`x` with new axes of size 1, at these positions of the result."""
    return pd_op.unsqueeze(x, axis)


def squeeze(x: Tensor, /, axis: Any = None) -> Tensor:
    """`x` without these axes of size 1; by default without all of them."""
    return pd_op.squeeze(x, axis)


def permute_dims(x: Tensor, /, axes: Any = None) -> Tensor:
    """`x` with its axes in the order `axes`; by default reversed."""
    return pd_op.transpose(x, axes)


@array_function
def moveaxis(x: Tensor, /, source: Any, destination: Any) -> Tensor:
    """`x` with the axes `source` at `destination`, and the others in their order."""
    x = as_tensor(x)
    sources, targets = normalise_axes(source, x.ndim), normalise_axes(destination, x.ndim)
    if len(sources) != len(targets):
        raise Error("source and destination must name equally many axes")
    moved, others = dict(zip(targets, sources)), (k for k in range(x.ndim) if k not in sources)
    return pd_op.transpose(x, [moved[k] if k in moved else next(others) for k in range(x.ndim)])


@array_function
def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Tensor:
    """`x` with two of its axes exchanged."""
    x = as_tensor(x)
    first, second = normalise_axis(axis1, x.ndim), normalise_axis(axis2, x.ndim)
    return pd_op.transpose(x, [{first: second, second: first}.get(k, k) for k in range(x.ndim)])


@array_function
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Each matrix of `x` transposed."""
    return swapaxes(x, -1, -2)


def broadcast_to(x: Tensor, /, shape: Any) -> Tensor:
    """`x` broadcast to `shape`."""
    return pd_op.expand(x, shape)


@array_function
def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """The shape to which tensors of these shapes broadcast."""
    return broadcast((), *(as_ints(shape, "sizes") for shape in shapes))


@array_function
def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """The tensors, broadcast to one shape."""
    tensors = list(map(as_tensor, arrays))
    if is_static(*tensors):
        shape = broadcast_shapes(*(x.shape for x in tensors))
        return tuple(pd_op.expand(x, shape) for x in tensors)
    like = functools.reduce(pd_op.add, (pd_op.zeros_like(x, bool) for x in tensors))
    return tuple(pd_op.expand_as(x, like) for x in tensors)


def concat(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """The tensors joined along `axis`; with None, flattened and joined."""
    return pd_op.concat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return pd_op.stack(arrays, axis)


def _of_rank(ndim: int, arrays: Sequence[Tensor]) -> list[Tensor]:
    tensors = map(as_tensor, arrays)
    return [x if x.ndim >= ndim else pd_op.unsqueeze(x, range(ndim - x.ndim)) for x in tensors]


@array_function
def vstack(arrays: Sequence[Tensor], /) -> Tensor:
    """The tensors one below the other. A vector is a row."""
    return concat(_of_rank(2, arrays))


@array_function
def hstack(arrays: Sequence[Tensor], /) -> Tensor:
    """The tensors side by side. Vectors and scalars give a vector."""
    parts = _of_rank(1, arrays)
    return concat(parts, int(any(x.ndim > 1 for x in parts)))


@array_function
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The parts that `stack` would join into `x`."""
    x, axis = with_axis(x, axis)
    if x.shape[axis] == DYNAMIC:
        raise Error(f"the number of pieces must be fixed, but axis {axis} is dynamic")
    return tuple(x[along(axis, k)] for k in range(x.shape[axis]))


@array_function
def split(x: Tensor, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut along `axis` into so many equal pieces, or before each of a list of indices."""
    x, axis = with_axis(x, axis)
    cuts: Sequence[Any] = as_ints(indices_or_sections, "cuts")
    if not np.iterable(indices_or_sections):
        (count,), size = cuts, size_of(x, axis)
        problem = f"axis {axis} does not split into {count} equal pieces"
        if count < 1 or (x.shape[axis] != DYNAMIC and size % count):
            raise Error(f"{problem}: its size is {x.shape[axis]}")
        if x.shape[axis] == DYNAMIC:
            size = pd_op.check_count(size, size % count == 0, problem=problem)
        cuts = [size * k // count for k in range(1, count)]
    return [x[along(axis, slice(*ends))] for ends in pairwise([None, *cuts, None])]


def roll(x: Tensor, /, shift: Any, axis: Any = None) -> Tensor:
    """`x` moved cyclically by each `shift`, which may be traced, along each `axis`.

    With None, it is moved as if it were flat.
    """
    return unshared(pd_op.roll(x, shift, axis), x)


def tile(x: Tensor, /, repetitions: Any) -> Tensor:
    """`x` laid out `repetitions[k]` times along each axis `k`, counting from the last."""
    return unshared(pd_op.tile(x, repetitions), x)


@array_function
def repeat(x: Tensor, /, repeats: Any, axis: int | None = None) -> Tensor:
    """Each entry along `axis` repeated: all equally often, or each by a count of its own.

    With None, `x` is flattened. With traced counts the result is dynamic.
    """
    x, axis = with_axis(x, axis)
    size = pd_op.numel(x, axis)
    if holds_values(repeats):
        if (repeats := as_tensor(repeats)).dtype.kind == "f":
            raise Error(f"repeats must be integers, not {repeats.dtype}")
        checked = pd_op.check_count(repeats, repeats >= 0, problem=_NEGATIVE_REPEATS)
        spread = pd_op.expand_as(checked, pd_op.arange(size))
        ends = pd_op.cumsum(spread)
        require(ends >= 0, "the sum of the repeats does not fit in 64 bits")
        return take(x, pd_op.searchsorted(ends, pd_op.arange(spread.sum()), "right"), axis)
    if min(counts := as_ints(repeats, "repeats"), default=0) < 0:
        raise Error(_NEGATIVE_REPEATS)
    if len(counts) != 1:
        entries = pd_op.reshape(pd_op.arange(size), len(counts))  # fails unless each has a count
        return take(x, take(entries, np.repeat(np.arange(len(counts)), counts)), axis)
    (count,) = counts
    if not is_static(x):
        return take(x, pd_op.arange(size * count) // count, axis)
    before, (length, *after) = x.shape[:axis], x.shape[axis:]
    copies = pd_op.expand(pd_op.unsqueeze(x, axis + 1), (*before, length, count, *after))
    return unshared(pd_op.reshape(copies, (*before, length * count, *after)), x)


def pad(
    x: Tensor, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Tensor:
    """`x` with a border. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap"."""
    return unshared(pd_op.pad(x, pad_width, mode, constant_values=constant_values), x)


concatenate, transpose = concat, permute_dims
