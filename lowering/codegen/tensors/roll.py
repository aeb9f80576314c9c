"""A tensor rolled along an axis, as a formula that needs no copy."""

from __future__ import annotations

from collections.abc import Callable

from pir.core.ir.types import DType
from pir.lowering.codegen.llvm.affine import LANE, Affine, Position, as_vector, bounds_of
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector, select
from pir.lowering.codegen.math.remainders import fmod
from pir.lowering.codegen.tensors.accesses import SPLIT_POINT, Access, Index
from pir.lowering.codegen.tensors.sizes import Size
from pir.lowering.codegen.tensors.tensor import STORES_ARE_KNOWN, Formula, Tensor


def rolled(x: Tensor, places: int, axis: int) -> Tensor:
    """Loops are split where the index wraps, so only the vector across that takes two loads.

    If the size is known only at run time, each vector tests whether it is that one.
    """
    fn, size = x.fn, x.shape[axis]
    if not x.size or not (shift := _remainder(fn, places, size)):
        return x

    def element(index: Index) -> Vector:
        def at(position: Position) -> Vector:
            return x.load([*index[:axis], position, *index[axis + 1 :]])

        def wrapped(position: Position) -> Position:
            lanes = as_vector(fn, position)
            return Affine.of(select(lanes < 0, lanes + as_vector(fn, size), lanes))

        position = index[axis] - shift
        if not isinstance(size, int):
            if fn.width == 1 or position.step != 1 or position.has_vector_terms:
                return at(wrapped(position))
            first = as_vector(fn, position - LANE)
            return _either(
                (first < 0) & (first > -fn.width),
                lambda: at(wrapped(position)),
                lambda: at(wrapped(Affine.of(first)) + LANE),
                x.dtype,
            )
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
        return at(wrapped(position))

    def moved(access: Access, steps: Size) -> Access:
        strides = access.strides
        return access._replace(offset=access.offset + strides[axis] * steps) if strides else access

    # Each element comes from one of two places, and it is safe to name both.
    accesses = [moved(access, steps) for access in x.accesses for steps in (-shift, size - shift)]
    split = Access(SPLIT_POINT, tuple(int(k == axis) for k in range(x.ndim)), -shift)
    return Formula(fn, x.shape, x.dtype, element, [*accesses, split])


def _remainder(fn: Function, number: int, size: Size) -> Size:
    if isinstance(size, int):
        return number % size
    rest = fmod(as_vector(fn, number), total := as_vector(fn, size))
    return Affine.of(select(rest < 0, rest + total, rest))


def _either(
    cond: Vector, yes: Callable[[], Vector], no: Callable[[], Vector], dtype: DType
) -> Vector:
    fn, known = cond.fn, cond.fn.known
    result = Variable(Vector.constant(fn, 0, dtype).widened(fn.width))

    def side(load: Callable[[], Vector]) -> None:
        fn.known.update(known if STORES_ARE_KNOWN in known else {})
        result.set(load())

    fn.branch(cond.name, lambda: side(yes), lambda: side(no))
    return result.get()
