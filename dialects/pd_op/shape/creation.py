"""Tensors made from nothing, or from the shape of another."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import atomic
from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64, Array, DType, Shape, TensorType, as_dtype, as_ints
from pir.core.support.dlpack import copy_to
from pir.dialects.pd_op.support.shape_rules import is_static


def _as_element(value: Any, dtype: DType) -> Any:
    """`value` as the kind of Python number that `dtype` holds."""
    if not isinstance(value, int | float | complex | np.number | np.bool):
        raise Error(f"the value must be a number, not {value!r}", hint="use pir.full for tensors")
    value = value.item() if isinstance(value, np.generic) else value
    try:
        exact = {"f": float, "c": complex}.get(dtype.kind)
        return exact(value) if exact else np.array(value, dtype).item()
    except (OverflowError, TypeError, ValueError):
        raise Error(f"{value} does not fit in {dtype}") from None


class Full(OpDef):
    """A tensor with `value` in every element."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR}

    def __call__(self, shape: Any, value: Any, dtype: Any = "float32") -> Tensor:
        dtype = as_dtype(dtype)
        return self.build(
            shape=as_ints(shape, "sizes"), value=_as_element(value, dtype), dtype=dtype
        )

    def infer(self, *, shape: Shape, value: complex, dtype: DType) -> TensorType:
        if any(size < 0 for size in shape):
            raise Error(
                f"shape {list(shape)} has a negative size",
                hint="for the shape of a value with dynamic dimensions, use full_like",
            )
        _as_element(value, as_dtype(dtype))
        return TensorType(shape, dtype)

    def kernel(self, xp: Namespace, *, shape: Shape, value: complex, dtype: DType) -> Tensor:
        return xp.full(shape, value, dtype)

    def native(
        self, g: Emitter, result: TensorType, *, value: complex, **attrs: Any
    ) -> NativeTensor:
        return g.splat(result, value)


class Scratch(OpDef):
    """A tensor of zeros that a program promises to overwrite before it reads them."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR}

    def infer(self, *, shape: Shape, dtype: DType) -> TensorType:
        return full.infer(shape=shape, value=0, dtype=dtype)

    def kernel(self, xp: Namespace, *, shape: Shape, dtype: DType) -> Tensor:
        return xp.zeros(shape, dtype)

    def native(self, g: Emitter, result: TensorType, **attrs: Any) -> NativeTensor:
        return g.undef(result)


class AssignValue(OpDef):
    """A constant array."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR}

    def infer(self, *, values: Array) -> TensorType:
        return TensorType(values.shape, values.dtype)

    def kernel(self, xp: Namespace, *, values: Array) -> Tensor:
        return copy_to(xp, values)

    def native(self, g: Emitter, result: TensorType, *, values: Array) -> NativeTensor:
        return g.constant(values)


class Positions(OpDef):
    """0, 1, 2, ... in row-major order, in the shape of `like`."""

    traits = {Trait.CHEAP, Trait.COMPLEX, Trait.FUSABLE}
    shape_operands = (0,)

    def infer(self, like: TensorType) -> TensorType:
        return like.with_dtype(INT64)

    def kernel(self, xp: Namespace, like: Array) -> Tensor:
        return xp.arange(like.size, dtype=INT64).reshape(like.shape)

    def native_shape(self, g: Emitter, like: NativeTensor) -> Shape:
        return like.shape

    def native(self, g: Emitter, result: TensorType, like: NativeTensor) -> NativeTensor:
        return g.positions(result)


@atomic
def full_like(x: Tensor, value: Any, dtype: Any = None) -> Tensor:
    """A tensor with the shape of `x`, dynamic or not, and `value` in every element."""
    x = as_tensor(x)
    dtype = x.dtype if dtype is None else dtype
    if is_static(x):
        return full(x.shape, value, dtype)
    return lookup("pd_op.expand_as")(full((), value, dtype), x)


def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype)


def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype)


full = Full("pd_op.full")
scratch = Scratch("pd_op.scratch")
assign_value = AssignValue("pd_op.assign_value")
positions = Positions("pd_op.positions")
