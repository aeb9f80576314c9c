"""The index check of an axis that is shorter than its tensor says."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pir.core.definition import Emitter, Namespace, OpDef, Operand
from pir.core.errors import Error, OutOfRangeError
from pir.core.operation import Op
from pir.core.types import INT64, Array, TensorType
from pir.core.value import Tensor
from pir.dialects.pd_op.subscript import from_front
from pir.dialects.pd_op.windows import Window, window_fits

_SCALAR = TensorType((), INT64)


def _refuse(index: Array, size: Array, span: Array, reach: Array, *, axis: int) -> None:
    if span:
        raise Window(index, int(span)).error(axis, int(size))
    raise OutOfRangeError.of(int(index), axis, int(size))


class CheckIndex(OpDef):
    """`indices` counted from the front of an axis, or an `IndexError`.

    `bounds` are the size of the axis, and the span and reach of a window that starts at an index.
    With no window, both are 0.
    """

    fuses_operands = False

    def infer(self, indices: TensorType, *bounds: TensorType, axis: int) -> TensorType:
        if indices.dtype != INT64 or bounds != (_SCALAR,) * 3:
            raise Error("it takes int64 indices, and three int64 numbers")
        return indices

    def can_raise(self, op: Op) -> bool:
        return True

    def kernel(self, xp: Namespace, indices: Array, *bounds: Array, axis: int) -> Tensor:
        for index in xp.extract(~window_fits(indices, *bounds), indices)[:1]:
            _refuse(index, *bounds, axis=axis)
        return from_front(xp, indices, bounds[0])

    def native(
        self, g: Emitter, result: TensorType, indices: Operand, *bounds: Operand, axis: int
    ) -> Operand:
        def check(place: Sequence[Operand]) -> None:
            index, *limits = indices.load(place), *(x.load(()) for x in bounds)
            with g.fn.when((~window_fits(index, *limits)).name, rarely=True):
                found = (g.formula(_SCALAR, lambda _, x=x: x) for x in (index, *limits))
                g.call_host(partial(_refuse, axis=axis), *found)

        g.each(result.shape, check)
        return g.map(result, from_front, indices, bounds[0])


check_index = CheckIndex("pd_kernel.check_index")
