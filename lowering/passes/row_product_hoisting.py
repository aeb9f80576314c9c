"""Products that each trip of a counted loop takes with its own row, done at once ahead of it."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.operation import Op, block_of, ops_of, replace
from pir.core.program import Program
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import counter_of

_MOST_BYTES = 1 << 25  # of the products of all trips
_LEAST_WEIGHTS = 256  # fewer stay in registers, or nearly
_MOST_ROWS = 4  # a product with more already makes good use of each weight that it loads
_CACHED_BYTES = 1 << 19  # unless the weights have to come from far away


class _Count(NamedTuple):
    """A loop's counter, with constant bounds."""

    variable: SSAValue
    start: int
    stop: int


def hoist_row_products(program: Program) -> int:
    """`xs[i] @ w` becomes `(xs @ w)[i]`, which reads `w` once and not on every trip."""
    count = 0
    for loop in [op for op in program.walk() if op.definition is pd_op.while_]:
        if counted := _count_of(loop):
            products = [op for op in ops_of(loop.blocks[0]) if op.definition is pd_op.matmul]
            count += sum(_hoist(loop, product, counted) for product in products)
    return count


def _count_of(loop: Op) -> _Count | None:
    if (counter := counter_of(loop)) is None or counter.variable.ndim:
        return None
    start, stop = counter.constant_bounds or (0, 0)
    return _Count(counter.variable.ssa, start, stop) if start < stop else None


def _rows(value: Value, loop: Op, count: _Count) -> Value | None:
    """The `xs` from outside the loop, if `value` is `xs[i]` and each trip has its row."""
    op = value.op
    if op is None or op.definition is not pd_op.index or op.attrs["key"] != "?":
        return None
    xs, position = op.operands
    rows = Value.of(xs)
    is_counted = position is count.variable and count.start >= 0 and count.stop <= rows.shape[0]
    return rows if is_counted and rows.type.is_static and _is_outer(rows, loop) else None


def _is_outer(value: Value, loop: Op) -> bool:
    return block_of(value.ssa) is not loop.blocks[0]


def _hoist(loop: Op, product: Op, count: _Count) -> bool:
    row, weights = operands = handles(product.operands)
    if is_on_right := not _is_outer(weights, loop):
        weights, row = operands
    xs, result = _rows(row, loop, count), Value.of(product.results[0])
    if xs is None or not (_is_outer(weights, loop) and weights.ndim == 2):
        return False
    if not weights.type.is_static or weights.type.size < _LEAST_WEIGHTS:
        return False
    rows = row.type.size // weights.shape[is_on_right]
    if not rows or (is_on_right and rows > 1):
        return False
    if result.type.nbytes * (count.stop - count.start) > _MOST_BYTES:
        return False
    if rows > _MOST_ROWS and weights.type.nbytes <= _CACHED_BYTES:
        return False
    with derived_from(product):
        with Builder.before(loop):
            used: Tensor = xs[count.start : count.stop].reshape(-1, weights.shape[is_on_right])
            products = (used @ (weights.mT if is_on_right else weights)).reshape(-1, *result.shape)
        with Builder.before(product):
            replace(product, [products[Value.of(count.variable) - count.start].ssa])
    return True
