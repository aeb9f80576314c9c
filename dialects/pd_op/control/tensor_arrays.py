"""Lists of tensors, and variables that have no value yet, as loaded loops and branches need them.

A list is one tensor, with its items along the first axis. An empty one may have any item shape.
"""

from __future__ import annotations

from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, OpDef
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Array, DType, Shape, TensorType
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.shape.joining import concat
from pir.dialects.pd_op.shape.layout import reshape_as
from pir.dialects.pd_op.support.shape_rules import is_static


class ArrayExtend(OpDef):
    """The items of `array` and then those of `more`."""

    traits = {Trait.LINEAR, Trait.MOVES_ELEMENTS, Trait.SPECIALISES}

    def __call__(self, array: Tensor, more: Tensor) -> Tensor:
        array, more = as_tensor(array), as_tensor(more)
        self.infer(*(TensorType(x.shape, x.dtype) for x in (array, more)))
        if 0 in (array.shape[0], more.shape[0]):
            return array if array.shape[0] else more
        return concat([array, more]) if is_static(array, more) else self.build(array, more)

    def infer(self, array: TensorType, more: TensorType) -> TensorType:
        joined = array.join(more)
        if joined is None or not joined.ndim:
            raise Error("the items of a list must have one rank and one dtype")
        lengths = array.shape[0], more.shape[0]
        items = more if lengths[1] > 0 else array if lengths[0] > 0 else joined
        return joined.with_shape(
            (DYNAMIC if DYNAMIC in lengths else sum(lengths), *items.shape[1:])
        )

    def kernel(self, xp: Namespace, array: Array, more: Array) -> Tensor:
        return xp.concatenate([x for x in (array, more) if len(x)] or [more])

    def vjp(self, grad: Value, array: Value, more: Value) -> Any:
        length = size_of(array, 0)
        return reshape_as(grad[:length], array), reshape_as(grad[length:], more)


class Placeholder(OpDef):
    """Stands for a variable that has no value yet: zeros, with a size of 0 for each -1.

    A loop or branch that gives the variable a static shape gives this that shape too.
    """

    traits = {Trait.CHEAP, Trait.LINEAR}

    def infer(self, *, shape: Shape, dtype: DType) -> TensorType:
        return TensorType(shape, dtype)

    def kernel(self, xp: Namespace, *, shape: Shape, dtype: DType) -> Tensor:
        return xp.zeros([max(size, 0) for size in shape], dtype)

    def stands_for(self, value: Value, kind: TensorType) -> bool:
        """Whether `value` is a placeholder that can become zeros of the type `kind`."""
        is_placeholder = value.op is not None and value.op.definition is self
        return is_placeholder and kind.is_static and value.type.accepts(kind)


array_extend = ArrayExtend("pd_op.array_extend")
placeholder = Placeholder("pd_op.placeholder")
