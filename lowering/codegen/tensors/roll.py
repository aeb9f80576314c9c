"""A tensor rolled along an axis, as a formula that needs no copy."""

from __future__ import annotations

from pir.lowering.codegen.llvm.affine import LANE, Affine, Position, as_vector, bounds_of
from pir.lowering.codegen.llvm.vector import Vector, select
from pir.lowering.codegen.tensors.accesses import SPLIT_POINT, Access, Index
from pir.lowering.codegen.tensors.tensor import Formula, Tensor


def rolled(x: Tensor, shift: int, axis: int) -> Tensor:
    """Loops are split where the index wraps, so only the vector across that takes two loads."""
    fn, size = x.fn, x.shape[axis]
    if not x.size or not (shift := shift % size):
        return x

    def element(index: Index) -> Vector:
        def at(position: Position) -> Vector:
            return x.load([*index[:axis], position, *index[axis + 1 :]])

        position = index[axis] - shift
        low, high = bounds_of(fn, position) or (-size, size)
        if low >= 0 or high < 0:
            return at(position if low >= 0 else position + size)
        others = (p for k, p in enumerate(index) if k != axis and isinstance(p, Affine))
        if position == low + LANE and not any(p.varies_by_lane for p in others):
            with fn.lanes(fn.width, -low):
                before = at(position + size).widened(fn.width)
            with fn.lanes(fn.width, high + 1):
                after = at(LANE).widened(fn.width)
            return before.shuffled(
                [k if k < -low else fn.width + k + low for k in range(fn.width)], after
            )
        lanes = as_vector(fn, position)
        return at(Affine.of(select(lanes < 0, lanes + size, lanes)))

    def moved(access: Access, steps: int) -> Access:
        strides = access.strides
        return access._replace(offset=access.offset + strides[axis] * steps) if strides else access

    # Each element comes from one of two places, and it is safe to name both.
    accesses = [moved(access, steps) for access in x.accesses for steps in (-shift, size - shift)]
    split = Access(SPLIT_POINT, tuple(int(k == axis) for k in range(x.ndim)), -shift)
    return Formula(fn, x.shape, x.dtype, element, [*accesses, split])
