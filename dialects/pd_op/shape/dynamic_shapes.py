"""Shapes in which some sizes are values, known only at run time.

Once a program is specialised to its feeds those values are constants, and the shapes static.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Attrs, Emitter, Namespace, NativeTensor, OpDef
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import (
    BOOL,
    DYNAMIC,
    INT64,
    Array,
    DType,
    Shape,
    TensorType,
    as_dtype,
    as_ints,
)
from pir.dialects.pd_op.shape.creation import full
from pir.dialects.pd_op.support.constant_analysis import constant_of

Size: TypeAlias = Any  # an int, or an integer value of rank 0


def size_of(x: Tensor, axis: int) -> Size:
    return lookup("pd_op.numel")(x, axis) if x.shape[axis] == DYNAMIC else x.shape[axis]


def sizes_of(x: Tensor) -> list[Size]:
    return [size_of(x, axis) for axis in range(x.ndim)]


def unravel(positions: Tensor, x: Tensor) -> tuple[Tensor, ...]:
    """For row-major positions in `x`, those along each of its axes."""
    coordinates: list[Tensor] = []
    for size in sizes_of(x)[:0:-1]:
        coordinates.insert(0, positions % size)
        positions = positions // size
    return positions, *coordinates


def folded_size(size: Size) -> Size:
    """`size` as an int if it is a constant, and otherwise unchanged."""
    known = constant_of(size)
    return size if known is None else as_ints(known, "sizes")[0]


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Value)):
        total = size if type(total) is int and total == 1 else total * size
    return total


def as_shape(sizes: Iterable[Size]) -> tuple[Shape, list[Value]]:
    """A shape for an attribute, and an operand for each -1 in it."""
    sizes = list(map(folded_size, sizes))
    if any(not isinstance(size, Value) and size < 0 for size in sizes):
        raise Error(f"{sizes} has a negative size")
    shape = tuple(DYNAMIC if isinstance(size, Value) else size for size in sizes)
    return shape, [size for size in sizes if isinstance(size, Value)]


def as_sizes(shape: Shape, operands: Sequence[Any]) -> list[Size]:
    """The inverse of `as_shape`."""
    if shape.count(DYNAMIC) != len(operands) or any(
        x.ndim or x.dtype.kind not in "iu" for x in operands
    ):
        raise Error(f"it takes an integer of rank 0 for each -1 in {list(shape)}")
    given = iter(operands)
    return [next(given) if size == DYNAMIC else size for size in shape]


class FullWithTensor(OpDef):
    """Like `full`, but any of the sizes may be a value."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR}

    def __call__(self, sizes: Iterable[Size], value: Any, dtype: Any = "float32") -> Tensor:
        shape, operands = as_shape(sizes)
        if not operands:
            return full(shape, value, dtype)
        return self.build(*operands, shape=shape, value=value, dtype=as_dtype(dtype))

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return self(as_sizes(attrs["shape"], operands), attrs["value"], attrs["dtype"])

    def infer(self, *sizes: TensorType, shape: Shape, value: complex, dtype: DType) -> TensorType:
        as_sizes(shape, sizes)
        return full.infer(shape=(), value=value, dtype=dtype).with_shape(shape)

    def kernel(
        self, xp: Namespace, *sizes: Array, shape: Shape, value: complex, dtype: DType
    ) -> Tensor:
        return xp.full([int(size) for size in as_sizes(shape, sizes)], value, dtype)

    def native_shape(self, g: Emitter, *sizes: NativeTensor, shape: Shape, **attrs: Any) -> Shape:
        def checked(size: NativeTensor) -> Size:
            g.m.require(size.load(()) >= 0, lambda: Error("negative dimensions are not allowed"))
            return g.sizes.new(size.load(()))

        return tuple(n if isinstance(n, int) else checked(n) for n in as_sizes(shape, sizes))

    def native(self, g: Emitter, result: TensorType, *sizes: NativeTensor, **attrs: Any) -> Any:
        return g.splat(result, attrs["value"])


class Shape64(Composite):
    """The sizes of `x`, as a vector of int64."""

    traits = {Trait.COMPLEX}

    def expand(self, x: Tensor) -> Tensor:
        sizes = [lookup("pd_op.numel")(x, axis) for axis in range(x.ndim)]
        return lookup("pd_op.stack")(sizes) if sizes else full(0, 0, INT64)


def expand_to(x: Tensor, sizes: Iterable[Size]) -> Tensor:
    """`x` broadcast to `sizes`."""
    x, (shape, operands) = as_tensor(x), as_shape(sizes)
    if operands:
        like = full_with_tensor(as_sizes(shape, operands), False, BOOL)
        return lookup("pd_op.expand_as")(x, like)
    return x if x.shape == shape else lookup("pd_op.expand")(x, shape)


def reshape_to(x: Tensor, sizes: Iterable[Size]) -> Tensor:
    """`x` reshaped to `sizes`, of which one may be -1."""
    x, sizes = as_tensor(x), list(map(folded_size, sizes))
    if not any(isinstance(size, Value) for size in sizes):
        return lookup("pd_op.reshape")(x, sizes)
    sizes = [_rest(x, sizes) if type(size) is int and size == -1 else size for size in sizes]
    shape = [DYNAMIC if isinstance(size, Value) else size for size in sizes]
    if shape.count(DYNAMIC) == 1 and 0 not in shape:
        return lookup("pd_op.reshape")(x, shape)
    return lookup("pd_op.reshape_as")(x, full_with_tensor(sizes, False, BOOL))


def _rest(x: Value, sizes: Sequence[Size]) -> Size:
    """What -1 stands for. Sizes that were read off `x` cancel, which may leave a constant."""
    numel, axes, others = lookup("pd_op.numel"), list(range(x.ndim)), []
    for size in sizes:
        op = size.op if isinstance(size, Value) else None
        is_own = op and op.definition is numel and op.operands[0] is x.ssa
        if op and is_own and len(axis := op.attrs["axis"]) == 1 and axis[0] in axes:
            axes.remove(axis[0])
        elif isinstance(size, Value) or size != -1:
            others.append(size)
    if math.prod(size for size in others if type(size) is int) == 0:
        raise Error("a shape with both 0 and -1 leaves a size open")
    return folded_size(numel(x, axes) // product(others))


full_with_tensor = FullWithTensor("pd_op.full_with_tensor")
shape64 = Shape64("pd_op.shape64")
