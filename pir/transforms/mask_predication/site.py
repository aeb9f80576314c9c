"""What a rule is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import Shape
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.transforms.mask_predication.masks import aligned, axis_of_rows
from pir.transforms.value_numbering import Numbering

#: From the mask and the operands with all of their rows, to the results with all of their own.
Rewrite: TypeAlias = Callable[..., Tensor]


class Site(NamedTuple):
    op: Op
    mask_shape: Shape
    numbering: Numbering
    #: No gradient is taken later.
    is_final: bool


def again(op: Op, fill: Any = None) -> Rewrite:
    """The same op. With a `fill`, that stands in the rows which are left out."""
    axes = [None if fill is None else axis_of_rows(x) for x in op.inputs]

    def rewrite(mask: Value, *operands: Value) -> Tensor:
        def filled(x: Value, axis: int | None) -> Tensor:
            if axis is None:
                return x
            return pd_op.where(aligned(mask, axis, x.ndim), x, pd_op.full((), fill, x.dtype))

        return op.definition.rebuild(list(map(filled, operands, axes)), op.attrs)

    return rewrite
