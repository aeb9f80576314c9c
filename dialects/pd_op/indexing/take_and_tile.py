"""Selecting and repeating elements along an axis. These build the ops that they stand for."""

from __future__ import annotations

from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, INT64, TensorType, as_ints
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.read_write import index
from pir.dialects.pd_op.shape.joining import along, concat
from pir.dialects.pd_op.shape.layout import Axes, expand, reshape, unsqueeze
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import is_static, normalise_axes, normalise_axis


def with_axis(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """`x` and one of its axes. As in NumPy, None means the only axis of `x` flattened."""
    x = as_tensor(x)
    if axis is None:
        return (x if x.ndim == 1 else reshape(x, -1)), 0
    return x, normalise_axis(axis, x.ndim)


@array_function
def take(x: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    """The entries of `x` at `indices` along `axis`; with None, those of `x` flattened."""
    x, axis = with_axis(x, axis)
    if getattr(indices, "dtype", None) == "bool":
        indices = convert(indices, INT64)  # positions 0 and 1, not a mask
    return index(x, along(axis, list(indices) if isinstance(indices, tuple) else indices))


def along_lines(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The subscript that applies each line of `indices` to the same line of `x`."""
    return tuple(indices if k == axis else coordinates(x, k) for k in range(x.ndim))


@array_function
def take_along_axis(x: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    """From each line of `x` along `axis`, the entries that the same line of `indices` names."""
    (x, axis), indices = with_axis(x, axis), as_tensor(indices)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise Error(
            f"the indices must be integers of rank {x.ndim}, like x",
            f"received {indices.dtype} of shape {list(indices.shape)}",
        )
    return index(x, along_lines(x, indices, axis))


@array_function
def flip(x: Tensor, axis: Any = None) -> Tensor:
    """`x` reversed along `axis`: one, several, or None for all."""
    x = as_tensor(x)
    axes = normalise_axes(axis, x.ndim)
    return index(x, tuple(slice(None, None, -1 if k in axes else None) for k in range(x.ndim)))


def as_diagonal(k: Tensor) -> Tensor:
    """The number of a diagonal, which may be traced."""
    k = as_tensor(k)
    if k.ndim or k.dtype.kind == "f":
        raise Error(f"a diagonal is named by one integer, not {k.dtype}{list(k.shape)}")
    return k


def _diagonal_numbers(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise Error(f"expected a matrix or a batch of them, not shape {list(x.shape)}")
    return coordinates(x, -1) - coordinates(x, -2)


@array_function
def tril(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of `x` with zeros above its `k`-th diagonal."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) <= as_diagonal(k), x, False)


@array_function
def triu(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of `x` with zeros below its `k`-th diagonal."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) >= as_diagonal(k), x, False)


class Tile(Composite):
    """`x` laid out `repetitions[k]` times along each axis `k`, counting from the last."""

    traits = {Trait.LINEAR}

    def __call__(self, x: Tensor, repetitions: Any) -> Tensor:
        x, counts = as_tensor(x), as_ints(repetitions, "repetitions")
        if len(counts) > x.ndim:
            x = unsqueeze(x, range(len(counts) - x.ndim))
        return self.build(x, repetitions=(1,) * (x.ndim - len(counts)) + counts)

    def infer(self, x: TensorType, *, repetitions: Axes) -> TensorType:
        if len(repetitions) != x.ndim or min(repetitions, default=0) < 0:
            raise Error(f"{list(repetitions)} is not a count from 0 up for each axis")
        pairs = zip(x.shape, repetitions)
        return x.with_shape(DYNAMIC if size == DYNAMIC else size * count for size, count in pairs)

    def expand(self, x: Tensor, *, repetitions: Axes) -> Tensor:
        repeated = [(axis, count) for axis, count in enumerate(repetitions) if count != 1]
        if not is_static(x):
            for axis, count in repeated:
                x = concat([x] * count, axis) if count else x[along(axis, slice(0))]
            return x
        # A new axis for the copies goes in front of each repeated one.
        counts = {axis + earlier: count for earlier, (axis, count) in enumerate(repeated)}
        spread = unsqueeze(x, list(counts))
        copies = expand(spread, [counts.get(k, size) for k, size in enumerate(spread.shape)])
        return reshape(copies, [size * count for size, count in zip(x.shape, repetitions)])


tile = Tile("pd_op.tile")
