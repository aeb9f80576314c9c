"""Layout assignment for intermediate tensors.

If the innermost axis is shorter than a vector, as in an array of 3-D points, the tensor is stored
transposed, so that loops vectorise along a longer axis.
"""

from __future__ import annotations

from pir.core.support.integer_math import blocks_in
from pir.lowering.codegen.tensors.loops import lanes_for
from pir.lowering.codegen.tensors.sizes import estimate, is_within
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS, Memory


def fills_better(size: int, than: int, lanes: int) -> bool:
    """Whether vectors along an axis of `size` waste clearly fewer lanes than along a short one."""
    return 0 < than < lanes <= size and size / blocks_in(size, lanes) >= 1.25 * than


def in_best_layout(x: Memory) -> Memory:
    """A tensor over the memory of a row-major `x`, with the best axis innermost."""
    shape, lanes = tuple(map(estimate, x.shape)), lanes_for(x.fn, x.dtype)
    last = next((size for size in reversed(shape) if size != 1), 0)
    better = [axis for axis, size in enumerate(shape) if fills_better(size, last, lanes)]
    if not better or is_within(x.size, MAX_IN_REGISTERS):
        return x
    order = sorted(range(x.ndim), key=lambda axis: axis == better[-1])
    transposed = x.reshaped((x.size,)).reshaped(tuple(x.shape[axis] for axis in order))
    restored: Memory = transposed.permuted([order.index(axis) for axis in range(x.ndim)])
    return restored
