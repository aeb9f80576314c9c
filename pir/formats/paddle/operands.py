"""Paddle passes shapes, axes and factors as small tensors. This finds the numbers in them."""

from __future__ import annotations

from typing import Any

from pir.core.building.value import Tensor, Value, handles
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64, MAX_RANK
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import Size, folded_size
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.dialects.pd_op.support.promotion import convert

_MAX_DEPTH = 6
_MAX_LENGTH = 4096


def is_shape_vector(x: Value) -> bool:
    return x.ndim == 1 and x.dtype.kind == "i" and 0 <= x.size <= MAX_RANK


def entries(x: Value, depth: int = _MAX_DEPTH) -> list[Value]:
    """The elements of `x` as scalars, found by scalarising the ops that produce `x`.

    Sizes then stay scalars, which are constants wherever the shapes are static.
    """
    if x.ndim == 0:
        return [x]
    if not 0 <= x.size <= _MAX_LENGTH:
        raise Error(f"a {x.type} cannot serve as a short list of numbers")
    op = x.op
    if op is not None and depth:
        definition, operands = op.definition, handles(op.inputs)
        if definition is pd_op.full:
            return [pd_op.full((), op.attrs["value"], x.dtype)] * x.size
        if definition is pd_op.assign_value:
            return [pd_op.full((), number, x.dtype) for number in op.attrs["values"].flat]
        if definition is pd_op.shape64:
            return [pd_op.numel(operands[0], axis) for axis in range(x.size)]
        if definition in (pd_op.reshape, pd_op.unsqueeze, pd_op.squeeze) or (
            definition in (pd_op.stack, pd_op.concat) and op.attrs["axis"] == 0
        ):
            if all(part.type.is_static for part in operands):
                return [entry for part in operands for entry in entries(part, depth - 1)]
        elif definition.has(Trait.ELEMENTWISE) and all(
            part.size in (1, x.size) for part in operands
        ):
            columns = [
                entries(part, depth - 1) * (x.size // max(part.size, 1)) for part in operands
            ]
            return [definition.build(*row, **op.attrs) for row in zip(*columns)]
    flat = x if x.ndim == 1 else x.reshape(-1)
    return [flat[position] for position in range(x.size)]


def sizes(x: Value | list[Value]) -> list[Size]:
    """Integers, each an int if it is a constant."""
    parts = x if isinstance(x, list) else [x]
    return [folded_size(convert(entry, INT64)) for part in parts for entry in entries(part)]


def integers(x: Value | list[Value]) -> list[int]:
    found = sizes(x)
    if any(isinstance(size, Value) for size in found):
        raise Error("its axes, widths or steps are computed at run time, which is not supported")
    return found


def integer(x: Value) -> int:
    (only,) = integers(x)
    return only


def number(x: Value) -> Any:
    """The one element of `x`: a Python number if it is a constant."""
    (only,) = entries(x.reshape(()) if x.size == -1 else x)
    known = constant_of(only)
    return only if known is None else x.dtype.type(known).item()


def number_like(x: Value, like: Tensor) -> Any:
    """The one element of `x`, converted to the dtype of `like` as C++ would."""
    found = number(x)
    if isinstance(found, Value):
        return convert(found, like.dtype)
    return {"f": float, "b": bool}.get(like.dtype.kind, int)(found)


def as_vector(scalars: list[Value], like: Value) -> Tensor:
    return pd_op.stack(scalars) if scalars else pd_op.full(0, 0, like.dtype)


def as_item(x: Value, array: Value) -> Tensor:
    """A list has the dtype that Paddle declares, so refuse to truncate a float to it."""
    if x.dtype.kind == "f" and array.dtype.kind != "f":
        raise Error(f"a list of {array.dtype} cannot hold a {x.type}")
    return convert(x, array.dtype)


def is_exactly(size: Size, special: int) -> bool:
    return not isinstance(size, Value) and size == special
