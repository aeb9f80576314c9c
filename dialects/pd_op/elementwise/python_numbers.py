"""Operators on traced Python numbers, which give what Python would or raise."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pir.core.building.value import ANY_INTEGER, Tensor, handles
from pir.core.definition import Namespace, OpDef, Operand
from pir.core.diagnostics.errors import Error, UnlikePythonError
from pir.core.ir.registry import lookup
from pir.core.ir.types import FLOAT64, INT64, DType
from pir.dialects.pd_op.elementwise.base import Check
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.dialects.pd_op.support.promotion import convert, kind_of

MAX_ITERATIONS = 2**48  # days of running
_MAX_STEP = 2**15  # counting in such steps never reaches the end of an int64

# For each operator that counts a bool as an integer: a bound on its result, from its operands'.
_BOUNDS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.add,
    "multiply": operator.mul,
    "pow": lambda x, y: max(x, 1) ** min(y, 64),
    "bitwise_left_shift": lambda x, y: x << min(y, 64),
    "remainder": lambda x, y: y,
    "floor_divide": lambda x, y: x,
    "bitwise_right_shift": lambda x, y: x,
    "negative": abs,
    "abs": abs,
    "assign": abs,
}
_GROWING = ("add", "subtract", "multiply", "pow", "bitwise_left_shift")


class IntegerOverflowError(UnlikePythonError, OverflowError):
    """A traced Python integer has outgrown its 64 bits."""


class Exact(Check):
    """The int64 `x`, or an error if it has wrapped round, as a float `estimate` of it shows."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return INT64, FLOAT64, INT64

    def overflow(self) -> Error:
        hint = "compute it with floats, as in 10.0**n, or list the argument in static_argnums"
        return IntegerOverflowError("a Python integer does not fit in 64 bits", hint=hint)

    def scalar(self, m: Namespace, x: Operand, estimate: Operand) -> Operand:
        has_wrapped = m.abs(estimate - x.astype(FLOAT64)) > 2.0**62
        m.require(~has_wrapped, self.overflow)
        return x

    def like_python(self, name: str, *operands: Tensor) -> Tensor:
        """The operator whose op is `pd_op.<name>`, on operands that all are Python numbers."""
        op = lookup(f"pd_op.{name}")
        if name not in _BOUNDS or any(kind_of(x) in (float, complex) for x in operands):
            return op(*operands)
        if name == "pow" and _is_negative(operands[1]):
            return _in_floats(op, operands)
        bounds = list(map(bound_of, operands))
        result, bound = op(*(convert(x, INT64) for x in operands)), _BOUNDS[name](*bounds)
        is_step = name in ("add", "subtract") and min(bounds) <= _MAX_STEP
        if bound >= ANY_INTEGER and name in _GROWING and not is_step:
            result = self(result, _in_floats(op, operands))
        result.bound = min(bound, ANY_INTEGER)
        return result


def _in_floats(op: OpDef, operands: Sequence[Tensor]) -> Tensor:
    x, y = (convert(operand, FLOAT64) for operand in operands)
    return x * 2.0**y if op.name == "pd_op.bitwise_left_shift" else op(x, y)


def _is_negative(exponent: Tensor) -> bool:
    """Whether it is written with a minus sign. The dtype is needed before the value is known."""
    if (known := constant_of(exponent)) is not None:
        return bool(known < 0)
    if exponent.op is None:
        return False
    name, operands = exponent.op.name, handles(exponent.op.operands)
    if name in ("pd_op.exact", "pd_op.subtract"):
        return _is_negative(operands[0])
    return name == "pd_op.negative" or (
        name == "pd_op.multiply" and any(map(_is_negative, operands))
    )


def bound_of(x: Tensor) -> int:
    """A magnitude that the integer or bool `x` is sure not to exceed."""
    if (known := constant_of(x)) is not None:
        return abs(int(known))
    bound: int = 1 if x.dtype.kind == "b" else x.bound
    return bound


def bound_of_counter(start: Tensor, stop: Tensor) -> int:
    return min(max(bound_of(start), bound_of(stop)), bound_of(start) + MAX_ITERATIONS)


exact = Exact("pd_op.exact")
