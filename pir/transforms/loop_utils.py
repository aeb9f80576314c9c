"""Adding variables to loops and results to branches, for transformations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pir.core.building.builder import Builder
from pir.core.building.transactions import set_operands, undo_on_failure
from pir.core.building.value import Value, handles
from pir.core.cloning import Cloner
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64, HandleType, TensorType
from pir.core.ir.xdsl_adapter import set_arguments
from pir.core.operation import Op, add_results, captured, erase, ops_of, terminator, walk
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.support.batching import Batched

_RAGGED = (
    "results of different shapes cannot be stacked; to keep one shape, "
    "write pir.where(mask, x, 0) for x[mask], and x[i : i + 3] for x[i:j]"
)


def extend_results(op: Op, types: Sequence[TensorType]) -> list[Value]:
    """More results of a loop or branch. Its regions must go on to yield them."""
    undo_on_failure(partial(setattr, op, "results", op.results))
    return handles(add_results(op, types))


def add_variables(
    loop: Op, starts: Sequence[Value], types: Sequence[TensorType]
) -> tuple[list[Value], list[Value]]:
    """More loop variables, as arguments and results. The body must go on to yield them."""
    (body,) = loop.blocks
    set_operands(loop, [*loop.operands, *(x.ssa for x in starts)])
    undo_on_failure(partial(set_arguments, body, body.args))
    args = [body.insert_arg(kind, len(body.args)) for kind in types]
    return handles(args), extend_results(loop, types)


def add_variable(loop: Op, start: Value) -> tuple[Value, Value]:
    (arg,), (result,) = add_variables(loop, [start], [start.type])
    return arg, result


def also_yield(op: Op, region: int, values: Sequence[Value]) -> None:
    last = terminator(op.blocks[region])
    set_operands(last, [*last.operands, *(x.ssa for x in values)])


def add_iteration_counter(loop: Op) -> tuple[Value, Value]:
    """A counter for a finished `loop`: its value in the body, and its value after the loop."""
    with Builder.before(loop):
        so_far, iterations = add_variable(loop, pd_op.full((), 0, INT64))
    with Builder(loop.blocks[0]):
        also_yield(loop, 0, [so_far + 1])
    return so_far, iterations


def stack_rows(loop: Op, position: Value, rows: Sequence[Value], rows_of: Value) -> list[Value]:
    """Have a finished `loop` write each iteration's `rows` at `position` of new results."""
    with Builder.before(loop):
        dynamic = _first_shapes(loop, [row for row in rows if not row.type.is_static])
        blanks = [dynamic[row] if row in dynamic else pd_op.zeros_like(row) for row in rows]
        starts = [Batched(blank, False, rows_of).stacked() for blank in blanks]
    so_far, stacked = add_variables(loop, starts, [x.type for x in starts])
    with Builder(loop.blocks[0]):
        fitting = (pd_op.check_sizes(row, blank, None, _RAGGED) for row, blank in zip(rows, blanks))
        also_yield(loop, 0, [x.at[position].set(row) for x, row in zip(so_far, fitting)])
    return stacked


def _first_shapes(loop: Op, rows: Sequence[Value]) -> dict[Value, Value]:
    """Zeros in the shape that each of `rows` has on the first iteration, which is run once more."""
    if not rows:
        return {}
    (body,), (cond, *starts) = loop.blocks, handles(loop.operands)
    if uses_outer_stack(loop):
        raise Error(
            f"a result of type {rows[0].type} cannot be stacked by a loop that uses a stack",
            hint="reshape it to a static shape",
        )
    first = pd_op.if_(cond, [row.type for row in rows])
    with Builder(first.then_block):
        cloner = Cloner(zip(body.args, starts))
        for op in list(walk(cloner.copy(ops_of(body)[:-1]))):
            is_needed = op.results or op.definition is cf.tuple_push or op.definition.can_raise(op)
            if op.definition.has_effect and not is_needed:
                erase(op)  # such as a print, which must not happen twice
        cf.yield_([pd_op.zeros_like(cloner[row]) for row in rows])
    with Builder(first.else_block):
        cf.yield_([pd_op.placeholder(shape=row.shape, dtype=row.dtype) for row in rows])
    return dict(zip(rows, first.results))


def uses_outer_stack(op: Op) -> bool:
    return any(isinstance(x.type, HandleType) for x in captured(op))
