"""Checks of indices and sizes, for axes that are shorter than their tensors say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Operand
from pir.core.definition.op_def import SafeOperands
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, INT64, Array, TensorType
from pir.core.operation import Op
from pir.dialects.pd_op.indexing.fixed_size_slices import Window, window_fits
from pir.dialects.pd_op.indexing.subscript_encoding import from_front

UNFIT_INDICES = "the sizes of its index arrays do not broadcast"
_SCALAR = TensorType((), INT64)


def _require(g: Emitter, holds: Operand, error: Callable[..., Error], *numbers: Operand) -> None:
    """In generated code. `error` is given the `numbers`."""

    def refuse(*arrays: Array) -> None:
        raise error(*map(int, arrays))

    def scalar(x: Operand) -> NativeTensor:
        return g.formula(_SCALAR, lambda index: x)

    with g.when(~holds, rarely=True):
        g.call_host(refuse, *map(scalar, numbers))


class CheckIndex(OpDef):
    """`indices` counted from the front of an axis, or an `IndexError`.

    `bounds` are the size of the axis, and the span and reach of a window that starts at an index.
    With no window, both are 0.
    """

    traits = {Trait.CAN_RAISE, Trait.REREADS_OPERANDS}

    def infer(self, indices: TensorType, *bounds: TensorType, axis: int) -> TensorType:
        if indices.dtype != INT64 or bounds != (_SCALAR,) * 3:
            raise Error("it takes int64 indices, and three int64 numbers")
        return indices

    def error(self, index: int, size: int, span: int, reach: int, *, axis: int) -> Error:
        if span:
            return Window(index, span).error(axis, size)
        return OutOfRangeError.of(index, axis, size)

    def kernel(self, xp: Namespace, indices: Array, *bounds: Array, axis: int) -> Tensor:
        for index in xp.extract(~window_fits(indices, *bounds), indices)[:1]:
            raise self.error(*map(int, (index, *bounds)), axis=axis)
        return from_front(xp, indices, bounds[0])

    def native(
        self,
        g: Emitter,
        result: TensorType,
        indices: NativeTensor,
        *bounds: NativeTensor,
        axis: int,
    ) -> NativeTensor:
        def check(place: Sequence[Operand]) -> None:
            numbers = indices.load(place), *(x.load(()) for x in bounds)
            _require(g, window_fits(*numbers), partial(self.error, axis=axis), *numbers)

        g.each(result.shape, check)
        return g.map(result, from_front, indices, bounds[0])

    def safe_operands(self, op: Op) -> SafeOperands:
        return {0: lambda: 0, 1: lambda: 1, 2: lambda: 0, 3: lambda: 0}


class CheckSize(OpDef):
    """`size`, or unless `holds` the error `problem`, which shows it and the `other` size."""

    traits = {Trait.CAN_RAISE}

    def infer(
        self, size: TensorType, other: TensorType, holds: TensorType, *, problem: str
    ) -> TensorType:
        if (size, other, holds) != (_SCALAR, _SCALAR, _SCALAR.with_dtype(BOOL)):
            raise Error("it takes two int64 numbers and a bool")
        return size

    def error(self, size: int, other: int, *, problem: str) -> Error:
        kind = OutOfRangeError if problem == UNFIT_INDICES else Error  # as in NumPy
        return kind(f"{problem}: {size} and {other}")

    def kernel(
        self, xp: Namespace, size: Array, other: Array, holds: Array, *, problem: str
    ) -> Tensor:
        if not holds:
            raise self.error(int(size), int(other), problem=problem)
        return size.copy()

    def native(
        self, g: Emitter, result: TensorType, *operands: NativeTensor, problem: str
    ) -> NativeTensor:
        size, other, holds = (x.load(()) for x in operands)
        _require(g, holds, partial(self.error, problem=problem), size, other)
        return g.map(result, lambda m, x: x, operands[0])

    def safe_operands(self, op: Op) -> SafeOperands:
        return {2: lambda: True}


check_index = CheckIndex("pd_kernel.check_index")
check_size = CheckSize("pd_kernel.check_size")
