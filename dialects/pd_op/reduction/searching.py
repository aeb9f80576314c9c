"""Where elements lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Operand
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT32, INT64, Array, Shape, TensorType
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.reduction import reductions
from pir.dialects.pd_op.reduction.sorting import precedes
from pir.dialects.pd_op.shape.layout import reshape
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.batching import AlongAxis, Batched
from pir.dialects.pd_op.support.promotion import convert, promote
from pir.dialects.pd_op.support.shape_rules import require_one_dtype


class ArgExtreme(AlongAxis, Composite):
    extreme: ClassVar[reductions.Extreme]
    differentiable = False

    def __call__(self, x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(x)
        lines, along = with_axis(x, axis)
        found = self.build(lines, axis=along, keepdims=bool(keepdims))
        return reshape(found, [1] * x.ndim) if keepdims and axis is None else found

    def infer(self, x: TensorType, *, axis: int, keepdims: bool) -> TensorType:
        return self.extreme.infer(x, axis=(axis,), keepdims=keepdims).with_dtype(INT64)

    def expand(self, x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
        is_best = (x == self.extreme(x, axis, keepdims=True)) | (x != x)
        dtype = INT32 if 0 <= x.shape[axis] < 2**31 else INT64  # narrow lanes fill a vector better
        last = convert(reductions.numel(x, axis) - 1, dtype)
        candidates = where(is_best, convert(coordinates(x, axis), dtype), last)
        return convert(reductions.min(candidates, axis, keepdims), INT64)


class Argmax(ArgExtreme):
    """Where the maximum, or a NaN, first comes along `axis`; with None, in `x` flattened."""

    extreme = reductions.max

    def kernel(self, xp: Namespace, x: Array, *, axis: int, keepdims: bool) -> Tensor:
        return x.argmax(axis, keepdims=keepdims)


class Argmin(ArgExtreme):
    """Where the minimum, or a NaN, first comes along `axis`; with None, in `x` flattened."""

    extreme = reductions.min

    def kernel(self, xp: Namespace, x: Array, *, axis: int, keepdims: bool) -> Tensor:
        return x.argmin(axis, keepdims=keepdims)


class SearchSorted(OpDef):
    """Where each of `values` would go in the sorted vector `table`: left or right of its equals."""

    differentiable = False
    traits = {Trait.FUSABLE, Trait.REREADS_OPERANDS}

    def __call__(self, table: Tensor, values: Tensor, side: str = "left") -> Tensor:
        return self.build(*promote(as_tensor(table), as_tensor(values)), side=side)

    def infer(self, table: TensorType, values: TensorType, *, side: str) -> TensorType:
        require_one_dtype(table, values)
        if table.ndim != 1:
            raise Error("the sorted tensor must be a vector")
        if side not in ("left", "right"):
            raise Error(f'side must be "left" or "right", not {side!r}')
        return values.with_dtype(INT64)

    def kernel(self, xp: Namespace, table: Array, values: Array, *, side: str) -> Tensor:
        return xp.searchsorted(table, values, side)

    def native_shape(
        self, g: Emitter, table: NativeTensor, values: NativeTensor, *, side: str
    ) -> Shape:
        return values.shape

    def native(
        self,
        g: Emitter,
        result: TensorType,
        table: NativeTensor,
        values: NativeTensor,
        *,
        side: str,
    ) -> NativeTensor:
        def halved(value: Operand, low: Operand, size: Operand) -> tuple[Operand, Operand]:
            """The answer lies from `low` to `low + size`, and no step depends on a branch."""
            skip = (size + 1) >> 1
            entry = table.load([g.as_index(low + (skip - 1))])
            is_past = precedes(entry, value) if side == "left" else ~precedes(value, entry)
            return g.m.where(is_past, low + skip, low), size - skip

        def bisect(index: Sequence[Operand]) -> Any:
            value, low, size = values.load(index), g.index_value(0), table.size
            if isinstance(size, int):
                while size:
                    low, size = halved(value, low, size)
                return low
            found = g.variable(0, INT64)

            def step(done: Operand) -> None:
                found.set(halved(value, found.get(), g.index_value(size) >> g.index_value(done))[0])

            g.loop(0, g.sizes.bit_length(size), step)
            return found.get()

        return g.formula(result, bisect, table, values)

    def vmap(self, table: Batched, values: Batched, *, side: str) -> Tensor:
        return None if table.varies else self.build(table.value, values.value, side=side)


argmax = Argmax("pd_op.argmax")
argmin = Argmin("pd_op.argmin")
searchsorted = SearchSorted("pd_op.searchsorted")
