"""The least and the greatest value that any element of a tensor can have."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.ir import SSAValue

from pir.core.definition import OpDef
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, DType, tensor_type
from pir.core.operation import Op, defining_op, terminator
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import counter_of
from pir.dialects.pd_op.elementwise.base import Check
from pir.dialects.pd_op.indexing.read_write import Index
from pir.dialects.pd_op.reduction.reductions import Extreme
from pir.dialects.pd_op.reduction.searching import ArgExtreme
from pir.dialects.pd_op.reduction.sorting import Sort
from pir.dialects.pd_op.shape.shifting import Roll
from pir.dialects.pd_op.support.promotion import limits
from pir.transforms.constants import splat_of

_MAX_DEPTH = 64


class Interval(NamedTuple):
    """Floats with finite ends hold no NaN."""

    low: Any
    high: Any

    @classmethod
    def around(cls, numbers: Iterable[Any]) -> Interval:
        listed = list(numbers)
        return cls(min(listed), max(listed))


# With its other operands fixed, each of these only rises or only falls, so corners bound it.
_MONOTONIC: dict[OpDef, Callable[..., Any]] = {
    pd_op.add: operator.add,
    pd_op.subtract: operator.sub,
    pd_op.multiply: operator.mul,
    pd_op.negative: operator.neg,
    pd_op.minimum: min,
    pd_op.maximum: max,
    pd_op.clip: lambda x, low, high: min(max(x, low), high),
    pd_op.ceil: math.ceil,
    pd_op.floor: math.floor,
    pd_op.less_than: operator.lt,
    pd_op.greater_than: operator.gt,
}
_QUOTIENTS = {pd_op.divide: operator.truediv, pd_op.floor_divide: operator.floordiv}


class Intervals:
    def __init__(self) -> None:
        self.known: dict[SSAValue, Interval] = {}

    def of(self, x: SSAValue, depth: int = _MAX_DEPTH) -> Interval:
        if x not in self.known:
            kind, op = tensor_type(x), defining_op(x)
            is_plain = op is not None and depth and kind.is_static and kind.size
            found = self._derived(x, cast(Op, op), depth - 1) if is_plain else None
            self.known[x] = _within(found, kind.dtype)
        return self.known[x]

    def _derived(self, x: Any, op: Op, depth: int) -> Interval | None:
        def joined(values: Iterable[SSAValue]) -> Interval:
            return Interval.around(end for value in values for end in self.of(value, depth))

        family = op.definition
        if family is pd_op.while_:
            if not (counter := counter_of(op)) or counter.variable.ssa is not x:
                return None
            first, stop = (self.of(end.ssa, depth) for end in (counter.start, counter.stop))
            return Interval(first.low, max(first.low, stop.high - 1))
        if family is pd_op.if_:
            return joined(terminator(arm).operands[x.index] for arm in op.blocks)
        if family is cf.tuple_pop and (pushes := cf.pushes(cf.stack_of(op))):
            return joined(push.operands[x.index + 1] for push in pushes)
        if family is pd_op.where:
            holds, (_, yes, no) = self.of(op.operands[0], depth), op.operands
            return joined([yes] if holds.low else [yes, no] if holds.high else [no])
        if family.is_built_in and not family.has_effect:
            return _computed(op, lambda k: self.of(op.operands[k], depth))
        return None


def _computed(op: Op, operand: Callable[[int], Interval]) -> Interval | None:
    family, dtype = op.definition, tensor_type(op.results[0]).dtype
    if family in (pd_op.full, pd_op.assign_value):
        values = np.asarray(op.attrs.get("values", splat_of(op.results[0])))
        return Interval(values.min().item(), values.max().item())
    if not all(tensor_type(x).is_static for x in op.operands):
        return None
    size = tensor_type(op.operands[0]).size if op.operands else 0
    if family.has(Trait.VIEW) or isinstance(family, Index | Extreme | Sort | Roll | Check):
        return operand(0)
    if family in (pd_op.positions, pd_op.searchsorted):
        return Interval(0, size - (family is pd_op.positions))
    if isinstance(family, ArgExtreme) or family is pd_op.argsort:
        return Interval(0, tensor_type(op.operands[0]).shape[op.attrs["axis"]] - 1)
    if family in (pd_op.sum, pd_op.cumsum) and dtype.kind == "i":
        terms = size // (tensor_type(op.results[0]).size if family is pd_op.sum else 1)
        return Interval.around([0, *(end * terms for end in operand(0))])
    if family is pd_op.remainder and dtype.kind == "i":
        return Interval(min(operand(1).low + 1, 0), max(operand(1).high - 1, 0))
    if family is pd_op.abs:
        return Interval(0, max(map(abs, operand(0))))
    if family is pd_op.cast and dtype != BOOL:
        return _at_corners(float if dtype.kind == "f" else int, [operand(0)])
    if family in _QUOTIENTS and not operand(1).low <= 0 <= operand(1).high:
        is_exact = family is pd_op.divide or dtype.kind != "f"
        return _at_corners(_QUOTIENTS[family], [operand(0), operand(1)]) if is_exact else None
    if family in _MONOTONIC:
        return _at_corners(_MONOTONIC[family], list(map(operand, range(len(op.operands)))))
    return None


def _at_corners(function: Callable[..., Any], operands: Sequence[Interval]) -> Interval | None:
    if not all(math.isfinite(end) for ends in operands for end in ends):
        return None
    return Interval.around(function(*corner) for corner in product(*operands))


def _within(found: Interval | None, dtype: DType) -> Interval:
    """What leaves the range of its dtype may have wrapped round to anything."""
    widest = Interval(*limits(dtype))
    if found is None:
        return widest
    if dtype.kind != "f":
        return found if widest.low <= found.low <= found.high <= widest.high else widest
    floats = np.finfo(dtype)
    slack = 2 * float(floats.eps) * max(map(abs, found)) + float(floats.tiny)  # for rounding
    found = Interval(found.low - slack, found.high + slack)
    return found if all(abs(end) < float(floats.max) for end in found) else widest
