"""Row product hoisting: the products of a counted loop with its own rows become one, before it.

The weights are then read once, and not in every iteration.

    for i in range(n):            ys = xs[:n] @ w
      y = xs[i] @ w          ->   for i in range(n): y = ys[i]
"""

from __future__ import annotations

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.operation import Op, block_of, ops_of, replace
from pir.core.program import Program
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import counter_of

_MAX_BYTES = 1 << 25  # of the products of all iterations
_MIN_WEIGHTS = 256  # fewer stay in registers, or nearly
_MAX_ROWS = 4  # a product with more already makes good use of each weight that it loads
_CACHED_BYTES = 1 << 19  # but only while the weights fit in this much cache


def hoist_row_products(program: Program) -> int:
    count = 0
    for loop in [op for op in program.walk() if op.implements(LoopLike)]:
        if (counter := counter_of(loop)) is None or counter.variable.ndim:
            continue
        if steps := range(*(counter.constant_bounds or (0, 0))):
            products = [op for op in ops_of(loop.blocks[0]) if op.definition is pd_op.matmul]
            count += sum(_hoist(loop, product, counter.variable, steps) for product in products)
    return count


def _rows(value: Value, loop: Op, counter: Value, steps: range) -> Value | None:
    """The `xs` from outside the loop, if `value` is `xs[i]` and each iteration has its row."""
    op = value.op
    if op is None or op.definition is not pd_op.index or op.attrs["key"] != "?":
        return None
    xs, position = op.operands
    rows = Value.of(xs)
    is_counted = position is counter.ssa and steps.start >= 0 and steps.stop <= rows.shape[0]
    return rows if is_counted and rows.type.is_static and _is_outer(rows, loop) else None


def _is_outer(value: Value, loop: Op) -> bool:
    return block_of(value.ssa) is not loop.blocks[0]


def _hoist(loop: Op, product: Op, counter: Value, steps: range) -> bool:
    row, weights = operands = handles(product.operands)
    if is_on_right := not _is_outer(weights, loop):
        weights, row = operands
    xs, result = _rows(row, loop, counter, steps), Value.of(product.results[0])
    if xs is None or not (_is_outer(weights, loop) and weights.ndim == 2):
        return False
    if not weights.type.is_static or weights.type.size < _MIN_WEIGHTS:
        return False
    rows = row.type.size // weights.shape[is_on_right]
    if not rows or (is_on_right and rows > 1):
        return False
    if result.type.nbytes * (steps.stop - steps.start) > _MAX_BYTES:
        return False
    if rows > _MAX_ROWS and weights.type.nbytes <= _CACHED_BYTES:
        return False
    with derived_from(product):
        with Builder.before(loop):
            used: Tensor = xs[steps.start : steps.stop].reshape(-1, weights.shape[is_on_right])
            products = (used @ (weights.mT if is_on_right else weights)).reshape(-1, *result.shape)
        with Builder.before(product):
            replace(product, [products[counter - steps.start].ssa])
    return True
