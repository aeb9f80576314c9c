"""Stopping a run where a NaN or an infinity arises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Operation

from pir.core.definition import Emitter, NativeTensor, Operand
from pir.core.definition.emitter import SizedType
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import differentiated_op, source_line
from pir.core.ir.types import BOOL, INT64, Array, TensorType
from pir.dialects.debug.probes import Probe


class NotFiniteError(Error, FloatingPointError):
    """An op gave NaN or infinity. `trips` has the iteration of each loop, outermost first."""

    trips: tuple[int, ...] = ()
    _is_placed = False

    def at(self, op: Operation, name: str | None = None) -> Self:
        """The check has the location of the op that it checks, and that op is the one to name."""
        if not self._is_placed:
            forward, line = differentiated_op(op.location), source_line(op.location)
            origin = f"it is part of the derivative of {forward}" if forward else ""
            self.details[:0] = filter(None, [line and f"| {line}", origin])
            self._is_placed = True
        return super().at(op, self.op_name)


class CheckFinite(Probe):
    """Raise if `op` gave a NaN, or with `infinities` an infinity, that its operands did not hold.

    It takes the result, then an iteration number for each of the `loops`, and then those operands.
    If `op` is `elementwise`, only the matching elements of its operands count.
    """

    def infer(
        self,
        *values: TensorType,
        op: str,
        loops: tuple[str, ...] = (),
        infinities: bool = True,
        elementwise: bool = False,
    ) -> None:
        counters = list(values[1 : 1 + len(loops)])
        if not (values and values[0].is_float and counters == [TensorType((), INT64)] * len(loops)):
            raise Error("it takes a float tensor, and then an int64 for each loop")

    def observe(
        self,
        result: Array,
        *rest: Array,
        op: str,
        loops: Sequence[str],
        infinities: bool,
        elementwise: bool,
    ) -> None:
        if np.isfinite(result).all():
            return
        trips, operands = tuple(map(int, rest[: len(loops)])), rest[len(loops) :]
        wrong, overflowed = np.isnan(result), np.isinf(result) & infinities
        for x in operands:
            is_matched = elementwise and _broadcasts(x, result)
            wrong = wrong & ~(np.isnan(x) if is_matched else np.isnan(x).any())
            overflowed = overflowed & (np.isfinite(x) if is_matched else np.isfinite(x).all())
        if not (wrong := wrong | overflowed).any():
            return
        index = np.unravel_index(wrong.argmax(), result.shape)
        position = f" at {list(map(int, index))}" if index else ""
        received = ", ".join(_describe_operand(x, result, index) for x in operands)
        error = NotFiniteError(
            f"gave {result[index]}{position}",
            *([f"received {received}"] if operands else []),
            *(f"in iteration {i} of {loop}" for i, loop in zip(trips[::-1], loops[::-1])),
            hint="if it is meant, pass infinities=False" if np.isinf(result[index]) else None,
        )
        error.op_name, error.trips = op, trips
        raise error

    def native(self, g: Emitter, results: tuple[()], *operands: NativeTensor, **attrs: Any) -> None:
        """Calls back into Python only if the result has a suspect element."""
        x, is_suspect = operands[0], g.scratch((), BOOL)

        def test(m: Any, element: Operand) -> Operand:
            return ~m.isfinite(element) if attrs["infinities"] else m.isnan(element)

        if x.size:
            suspects = g.map(SizedType(x.shape, BOOL), test, x)
            g.reduce(is_suspect, suspects, range(x.ndim), lambda m, a, b: a | b, False)
            with g.when(is_suspect.load([])):
                super().native(g, results, *operands, **attrs)


def _broadcasts(operand: Array, result: Array) -> bool:
    sizes = zip(operand.shape[::-1], result.shape[::-1])
    return operand.ndim <= result.ndim and all(size in (1, whole) for size, whole in sizes)


def _describe_operand(operand: Array, result: Array, index: tuple[Any, ...]) -> str:
    """What an operand holds at the place of the wrong element, or else its range."""
    if operand.size == 1 or operand.shape == result.shape:
        return str(operand.flat[0] if operand.size == 1 else operand[index])
    kind = TensorType(operand.shape, operand.dtype)
    return f"{kind} from {operand.min()!s} to {operand.max()!s}" if operand.size else str(kind)


check_finite = CheckFinite("debug.check_finite")
