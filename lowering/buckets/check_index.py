"""The index check of an axis that is shorter than its tensor says."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pir.core.definition import Emitter, Namespace, OpDef, Operand
from pir.core.errors import Error, OutOfRangeError
from pir.core.operation import Op
from pir.core.types import INT64, Array, TensorType
from pir.core.value import Tensor
from pir.dialects.pd_op.windows import Window

_SCALAR = TensorType((), INT64)


def _is_outside(index: Operand, size: Operand, window: Sequence[int]) -> Operand:
    if window:
        return ~Window(index, *window).fits(index, size)
    return (index < -size) | (index >= size)


def _from_front(m: Namespace, index: Operand, size: Operand) -> Operand:
    return m.where(index < 0, index + size, index)


def _refuse(index: Array, size: Array, axis: int, window: Sequence[int]) -> None:
    if window:
        raise Window(index, *window).error(axis, int(size))
    raise OutOfRangeError.of(int(index), axis, int(size))


class CheckIndex(OpDef):
    """`indices` counted from the front of an axis of `size`, or an `IndexError`.

    With a `window`, which is a span and a step, they are where that starts.
    """

    fuses_operands = False

    def infer(
        self, indices: TensorType, size: TensorType, *, axis: int, window: tuple[int, ...]
    ) -> TensorType:
        if indices.dtype != INT64 or size != _SCALAR or len(window) not in (0, 2):
            raise Error("it takes int64 indices, one int64 size, and a window of 0 or 2 numbers")
        return indices

    def can_raise(self, op: Op) -> bool:
        return True

    def kernel(self, xp: Namespace, indices: Array, size: Array, **attrs: Any) -> Tensor:
        for index in xp.extract(_is_outside(indices, size, attrs["window"]), indices)[:1]:
            _refuse(index, size, **attrs)
        return _from_front(xp, indices, size)

    def native(
        self, g: Emitter, result: TensorType, indices: Operand, size: Operand, **attrs: Any
    ) -> Operand:
        def check(place: Sequence[Operand]) -> None:
            index, limit = indices.load(place), size.load(())
            with g.fn.when(_is_outside(index, limit, attrs["window"]).name, rarely=True):
                found = g.formula(_SCALAR, lambda _: index), g.formula(_SCALAR, lambda _: limit)
                g.call_host(partial(_refuse, **attrs), *found)

        g.each(result.shape, check)
        return g.map(result, _from_front, indices, size)


check_index = CheckIndex("pd_kernel.check_index")
