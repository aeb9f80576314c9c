"""Row product hoisting: the products of a counted loop with its own rows become one, before it.

The weights are then read once, and not in every iteration. That is so much faster that it pays to
compute some columns in vain.

    for i in range(n):            ys = xs[:n] @ w
      y = xs[i] @ w[:, i:]   ->   for i in range(n): y = ys[i, i:]
"""

from __future__ import annotations

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.operation import Op, block_of, ops_of, replace
from pir.core.program import Program
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import counter_of
from pir.dialects.pd_op.indexing.subscript_encoding import fill
from pir.dialects.pd_op.support.constant_analysis import distance

_ALL = slice(None)
_MAX_BYTES = 1 << 25  # of the products of all iterations
_MIN_WEIGHTS = 256  # fewer stay in registers, or nearly
_MAX_ROWS = 4  # a product with more already makes good use of each weight that it loads
_CACHED_BYTES = 1 << 19  # but only while the weights fit in this much cache
_MIN_USED = 1 / 3  # of the hoisted products


def hoist_row_products(program: Program) -> int:
    count = 0
    for loop in [op for op in program.walk() if op.implements(LoopLike)]:
        if (counter := counter_of(loop)) is None or counter.variable.ndim:
            continue
        if steps := range(*(counter.constant_bounds or (0, 0))):
            products = [op for op in ops_of(loop.blocks[0]) if op.definition is pd_op.matmul]
            count += sum(_hoist(loop, product, counter.variable, steps) for product in products)
    return count


def _rows(value: Value, loop: Op, counter: Value, steps: range) -> tuple[Value, int] | None:
    """The `xs` from outside the loop and an axis, if `value` is `xs[i]` or a column `xs[:, i]`."""
    op = value.op
    if op is None or op.definition is not pd_op.index or op.attrs["key"] not in ("?", ":, ?"):
        return None
    (xs, position), axis = handles(op.operands), op.attrs["key"].count(":")
    is_counted = position is counter and steps.start >= 0 and steps.stop <= xs.shape[axis]
    return (xs, axis) if is_counted and xs.type.is_static and _is_outer(xs, loop) else None


def _unsliced(weights: Value, axis: int, counter: Value, steps: range) -> tuple[Value, slice]:
    """The matrix of which `weights` are a large part along `axis`, and which part."""
    op = weights.op
    if op and op.definition is pd_op.index and weights.ndim == 2:
        whole, *indices = handles(op.operands)
        parts = [*fill(op.attrs["key"], indices), _ALL][:2]
        are_slices = whole.ndim == 2 and all(isinstance(x, slice) for x in parts)
        if are_slices and _is_all(parts[1 - axis]) and whole.type.is_static:
            size, middle = whole.shape[axis], steps[len(steps) // 2]
            if _length(parts[axis], size, counter, middle) >= _MIN_USED * size:
                return whole, parts[axis]
    return weights, _ALL


def _is_all(part: slice) -> bool:
    return part.start is part.stop is part.step is None


def _length(part: slice, size: int, counter: Value, at: int) -> int:
    """That of a slice in the iteration `at`, or 0 if it is not known."""
    bounds = []
    for bound in part.start, part.stop, part.step:
        if not isinstance(bound, Value):
            bounds.append(bound)
        elif (offset := distance(counter, bound)) is not None:
            bounds.append(at + offset)
        else:
            return 0
    return 0 if isinstance(part.step, Value) else len(range(size)[slice(*bounds)])


def _is_outer(value: Value, loop: Op) -> bool:
    return block_of(value.ssa) is not loop.blocks[0]


def _hoist(loop: Op, product: Op, counter: Value, steps: range) -> bool:
    left, right = handles(product.operands)
    is_on_right = _rows(left, loop, counter, steps) is None
    row, given = (right, left) if is_on_right else (left, right)
    if (found := _rows(row, loop, counter, steps)) is None:
        return False
    (xs, axis), (weights, part) = found, _unsliced(given, not is_on_right, counter, steps)
    if not (_is_outer(weights, loop) and weights.ndim == 2):
        return False
    if not weights.type.is_static or weights.type.size < _MIN_WEIGHTS:
        return False
    depth, width = weights.shape[::-1] if is_on_right else weights.shape
    rows = row.type.size // depth
    if not rows or (is_on_right and row.ndim > 1 and row.shape != (depth, 1)):
        return False
    if rows * width * weights.dtype.itemsize * len(steps) > _MAX_BYTES:
        return False
    if rows > _MAX_ROWS and weights.type.nbytes <= _CACHED_BYTES:
        return False
    with derived_from(product):
        with Builder.before(loop):
            used = (xs.swapaxes(0, 1) if axis else xs)[steps.start : steps.stop].reshape(-1, depth)
            products: Tensor = used @ (weights.mT if is_on_right else weights)
            shape = (width, *row.shape[1:]) if is_on_right else (*row.shape[:-1], width)
            products = products.reshape(-1, *shape)
        with Builder.before(product):
            ahead = [_ALL] * (0 if is_on_right else row.ndim - 1)
            replace(product, [products[counter - steps.start, *ahead, part].ssa])
    return True
