"""Building and extending loops from flat lists of values, for the transformations here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pir.core.builder import Builder, set_operands, state
from pir.core.definition import as_tensor
from pir.core.errors import Error
from pir.core.operation import Op, add_results, terminator
from pir.core.types import BOOL, DYNAMIC, INT64, TensorType
from pir.core.value import Tensor, Value
from pir.dialects import cf, pd_op


def repeat(
    test: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    values: Sequence[Tensor],
    types: Sequence[TensorType] | None = None,
) -> list[Value]:
    """`while test(*values): values = body(*values)`."""
    values = [as_tensor(x) for x in values]
    loop = pd_op.while_(test(*values), values, types)
    with Builder(loop.body):
        nexts = body(*loop.args)
        cf.yield_([test(*nexts), *nexts])
    return loop.results


def add_variable(loop: Op, start: Value, kind: TensorType | None = None) -> tuple[Value, Value]:
    """One more loop variable, as its argument and its result. The body must go on to yield it."""
    (body,), kind = loop.blocks, kind or start.type
    set_operands(loop, [*loop.operands, start.ssa])
    results, args = loop.results, body.args

    def undo() -> None:
        loop.results, body._args = results, args

    state.changes.append((undo, None))
    (result,) = add_results(loop, [kind])
    return Value.of(body.insert_arg(kind, len(args))), Value.of(result)


def also_yield(op: Op, region: int, values: Sequence[Value]) -> None:
    last = terminator(op.blocks[region])
    set_operands(last, [*last.operands, *(x.ssa for x in values)])


def add_trip_counter(loop: Op) -> tuple[Value, Value]:
    """The number of the trip inside a finished `loop`, and the number of trips after it."""
    with Builder.before(loop):
        so_far, trips = add_variable(loop, pd_op.full((), 0, INT64))
    with Builder(loop.blocks[0]):
        also_yield(loop, 0, [so_far + 1])
    return so_far, trips


def repeated(x: Value, rows_of: Value) -> Any:
    """`x` stacked as many times as `rows_of` has rows."""
    if rows_of.shape[0] != DYNAMIC and x.type.is_static:
        return pd_op.expand(x, (rows_of.shape[0], *x.shape))
    rows = pd_op.all(pd_op.ones_like(rows_of, BOOL), range(1, rows_of.ndim))
    return pd_op.where(pd_op.unsqueeze(rows, range(1, 1 + x.ndim)), x, x)


def stack_rows(loop: Op, position: Value, rows: Sequence[Value], rows_of: Value) -> list[Value]:
    """Have a finished `loop` collect the `rows` of each trip at `position`, as more results."""
    stacked = []
    for row in rows:
        if not row.type.is_static:
            raise Error(f"a result of type {row.type} may change size, so it cannot be stacked")
        with Builder.before(loop):
            so_far, result = add_variable(loop, repeated(pd_op.zeros_like(row), rows_of))
        with Builder(loop.blocks[0]):
            also_yield(loop, 0, [so_far.at[position].set(row)])
        stacked.append(result)
    return stacked
