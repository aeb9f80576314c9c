"""Building a `pd_op.while` from Python functions, and recognising one that counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pir.core.building.builder import Builder, is_building
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import OpDef
from pir.core.ir.types import TensorType
from pir.core.operation import Op, block_of, terminator
from pir.dialects.cf import yield_
from pir.dialects.pd_op.control.control_flow import while_
from pir.dialects.pd_op.elementwise.arithmetic import add
from pir.dialects.pd_op.elementwise.logic import less_than
from pir.dialects.pd_op.support.constant_analysis import constant_of

Body = Callable[..., Sequence[Tensor]]


def repeat(
    test: Callable[..., Tensor],
    body: Body,
    values: Sequence[Tensor],
    types: Sequence[TensorType] | None = None,
) -> list[Value]:
    """`while test(*values): values = body(*values)`."""
    values = [as_tensor(x) for x in values]
    if not is_building():
        while test(*values):
            values = body(*values)
        return list(values)
    loop = while_(test(*values), values, types)
    with Builder(loop.body):
        nexts = body(*loop.args)
        yield_([test(*nexts), *nexts])
    return loop.results


def count_up(count: Tensor, body: Body, values: Sequence[Tensor]) -> Any:
    """`for i in range(count): values = body(i, *values)`."""
    if not is_building():
        for i in range(count):
            values = body(i, *values)
        return values

    def iteration(i: Value, *values: Value) -> list[Tensor]:
        nexts = body(i, *values)
        return [i + 1, *nexts]

    return repeat(lambda i, *_: i < count, iteration, [0, *values])[1:]


class Counter(NamedTuple):
    """`variable` takes each value from `start` up to `stop`, and no other."""

    variable: Value
    start: Value
    stop: Value

    @property
    def constant_bounds(self) -> tuple[int, int] | None:
        start, stop = constant_of(self.start), constant_of(self.stop)
        return None if start is None or stop is None else (start, stop)


def counter_of(loop: Op) -> Counter | None:
    """The induction variable, if `loop` has the form `while i < stop: i += 1`."""
    (body,), (first, *starts) = loop.blocks, handles(loop.operands)
    again, *nexts = handles(terminator(body).operands)
    tested, stop = _operands_of(again, less_than)
    for variable, start, following in zip(handles(body.args), starts, nexts):
        before, step = _operands_of(following, add)
        if following is tested and before is variable and variable.dtype.kind == "i":
            is_fixed = block_of(stop.ssa) is not body
            if is_fixed and constant_of(step) == 1 and _is_test(first, start, stop):
                return Counter(variable, start, stop)
    return None


def constant_iterations(loop: Op) -> int | None:
    bounds = counter.constant_bounds if (counter := counter_of(loop)) else None
    return max(bounds[1] - bounds[0], 0) if bounds else None


def _operands_of(value: Value, binary: OpDef) -> Sequence[Any]:
    return handles(value.op.operands) if value.op and value.op.definition is binary else [None] * 2


def _is_test(cond: Value, start: Value, stop: Value) -> bool:
    """Whether `cond` is `start < stop`, which may have been folded."""
    holds, low, high = map(constant_of, (cond, start, stop))
    if None not in (holds, low, high):
        return bool(holds == (low < high))
    left, right = _operands_of(cond, less_than)
    return left is start and right is stop
