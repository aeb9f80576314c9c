"""How the elements of an intermediate tensor lie in memory."""

from __future__ import annotations

from pir.core.support.integer_math import blocks_in
from pir.lowering.codegen.tensors.loops import lanes_for
from pir.lowering.codegen.tensors.tensor import MOST_IN_REGISTERS, Memory


def fills_better(size: int, than: int, lanes: int) -> bool:
    """Whether vectors along an axis of `size` waste clearly fewer lanes than along a short one."""
    return 0 < than < lanes <= size and size / blocks_in(size, lanes) >= 1.25 * than


def laid_out(x: Memory) -> Memory:
    """The room of a row-major `x`, where a short last axis, as of points, yields to a long one."""
    shape, lanes = x.shape, lanes_for(x.fn, x.dtype)
    last = next((size for size in reversed(shape) if size != 1), 0)
    better = [axis for axis, size in enumerate(shape) if fills_better(size, last, lanes)]
    if not better or x.size <= MOST_IN_REGISTERS:
        return x
    order = sorted(range(x.ndim), key=lambda axis: axis == better[-1])
    turned = x.reshaped((x.size,)).reshaped(tuple(shape[axis] for axis in order))
    restored: Memory = turned.permuted([order.index(axis) for axis in range(x.ndim)])
    return restored
