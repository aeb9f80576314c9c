"""What an op's `vmap` rule is given, and the two rules that most families share."""

from __future__ import annotations

from typing import Any, NamedTuple

from pir.core.building.value import Tensor, Value
from pir.core.definition import OpDef
from pir.core.ir.registry import lookup
from pir.core.ir.types import TensorType
from pir.dialects.pd_op.shape.dynamic_shapes import expand_to, size_of, sizes_of


class Batched(NamedTuple):
    """A value under `vmap`. If it `varies` between batch elements, its first axis is the batch."""

    value: Value
    varies: bool
    #: Any tensor whose first axis is the batch, since the batch size may be dynamic.
    batch: Value

    @classmethod
    def of(cls, rows: Value) -> Batched:
        return cls(rows, True, rows)

    @property
    def type(self) -> TensorType:
        """The type of one batch element."""
        return self.value.type.with_shape(self.value.shape[self.varies :])

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.varies

    def aligned(self, ndim: int) -> Tensor:
        """The value, shaped so that each batch element broadcasts against one of rank `ndim`."""
        if not self.varies or self.ndim == ndim:
            return self.value
        return lookup("pd_op.unsqueeze")(self.value, range(1, 1 + ndim - self.ndim))

    def stacked(self) -> Tensor:
        """The value with a batch axis, even if it does not vary."""
        if self.varies:
            return self.value
        return expand_to(self.value, [size_of(self.batch, 0), *sizes_of(self.value)])


class Broadcasting(OpDef):
    """An op whose operands broadcast along their leading axes, so the batch is one more."""

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        ndim = max(x.ndim for x in operands)
        return self.build(*(x.aligned(ndim) for x in operands), **attrs)


class AlongAxis(OpDef):
    """An op that works along `axis`, one or several. The batch axis moves those up by one."""

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        axis = attrs["axis"]
        attrs["axis"] = axis + 1 if isinstance(axis, int) else [k + 1 for k in axis]
        return self.build(*(x.stacked() for x in operands), **attrs)
