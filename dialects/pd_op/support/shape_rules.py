"""Shape rules that several families share."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, Shape, TensorType, as_ints


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. A dynamic size may turn out to be 1, so it yields to any other."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = set(sizes) - {1, DYNAMIC}
        if len(fixed) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise Error(
                f"shapes {listed} do not broadcast",
                hint="counting from the last axis, sizes must be equal or 1",
            )
        result.append(fixed.pop() if fixed else min(sizes))
    return tuple(reversed(result))


def sizes_agree(a: int, b: int) -> bool:
    return a == b or DYNAMIC in (a, b)


def shapes_agree(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(sizes_agree, a, b))


def require_broadcasts_to(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target))
    if len(shape) > len(target) or not all(a == 1 or sizes_agree(a, b) for a, b in pairs):
        raise Error(f"shape {list(shape)} does not broadcast to {list(target)}")


def normalise_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or None for all, counted from the front and kept in the order given."""
    given = tuple(range(ndim)) if axes is None else as_ints(axes, "axes")
    for axis in given:
        if not -ndim <= axis < ndim:
            raise Error(f"axis {axis} is out of range for rank {ndim}")
    normal = tuple(axis % ndim for axis in given)
    if len(set(normal)) < len(normal):
        raise Error(f"axes {list(given)} name an axis twice")
    return normal


def normalise_axis(axis: Any, ndim: int) -> int:
    if axis is None or len(as_ints(axis, "axes")) != 1:
        raise Error(f"expected one axis, not {axis!r}")
    return normalise_axes(axis, ndim)[0]


def require_axes(axes: tuple[int, ...], ndim: int) -> None:
    """For type rules, which see attributes only in their normal form."""
    if normalise_axes(axes, ndim) != axes:
        raise Error(f"axes must be a list of numbers from 0 to {ndim - 1}, not {axes!r}")


def require_one_dtype(*operands: TensorType) -> None:
    if not operands:
        raise Error("it needs at least one operand")
    if any(operand.dtype != operands[0].dtype for operand in operands):
        raise Error("its operands must have one dtype", hint="convert them with pd_op.cast")


def is_static(*tensors: Any) -> bool:
    return all(DYNAMIC not in tensor.shape for tensor in tensors)


def static_size(x: Any, axis: int) -> int:
    """For a function whose ops depend on the size."""
    if (size := x.shape[axis]) == DYNAMIC:
        raise Error(f"the size of axis {axis} must be known before the program runs")
    return int(size)
