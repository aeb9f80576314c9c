"""Bringing tensors to one shape, with the checks and the broadcasts that array kernels make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import zip_longest

from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.promotion import convert
from pir.lowering.bounded_sizes.bounds import Bounds, LruCache, is_same, number_of
from pir.lowering.padding.checks import check_size
from pir.lowering.padding.padded import Padded, Size, Sizes, with_capacity

_UNEQUAL = "its operands differ in a size that must be the same"
_UNFIT = "the sizes of its operands do not broadcast"


def require(holds: Tensor, a: Tensor, b: Tensor, problem: str) -> None:
    """The error shows the numbers `a` and `b`."""
    if holds is False:
        raise Error(problem)
    if holds is not True:
        check_size(convert(a, INT64), convert(b, INT64), holds, problem=problem)


def require_broadcast(size: Size, wanted: Size, problem: str = _UNFIT) -> None:
    if not (is_same(size, wanted) or _is_part(size, wanted)):
        a, b = number_of(size), number_of(wanted)
        require((a == b) | (a == 1), a, b, problem)


def _is_part(size: Size, whole: Size) -> bool:
    return type(size) is type(whole) is LruCache and size.origins <= whole.origins


def common(p: Bounds, sizes: Sequence[Size]) -> Size:
    """Of sizes that must be equal, the one that is best known."""
    return min(sizes, key=lambda size: (isinstance(size, LruCache), p.capacity(size)))


def broadcast(p: Bounds, *shapes: Sizes, problem: str = _UNFIT) -> Sizes:
    by_axis = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reduce(partial(_join, p, problem), sizes) for sizes in by_axis)[::-1]


def _join(p: Bounds, problem: str, a: Size, b: Size) -> Size:
    if 1 in (a, b):
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int) or is_same(a, b):
        return common(p, (a, b))
    if _is_part(a, b) or _is_part(b, a):
        return b if _is_part(a, b) else a
    count = pd_op.where(a.count == 1, b.count, a.count)
    require((b.count == count) | (b.count == 1), a.count, b.count, problem)
    return replace(p.size(count), origins=a.origins | b.origins)


def stretched(p: Bounds, x: Padded, shape: Sizes, problem: str = _UNFIT) -> Padded:
    """`x`, such that its capacities broadcast to those of `shape` as its sizes do."""
    value, sizes = x.value, list(x.shape)
    for axis, (size, wanted) in enumerate(zip(x.shape, shape[len(shape) - len(x.shape) :])):
        if size != 1:
            require_broadcast(size, wanted, problem)
            first, value = value, with_capacity(value, axis, p.capacity(wanted))
            if isinstance(size, LruCache) and not is_same(size, wanted):
                value = pd_op.where(size.count == 1, first[along(axis, slice(1))], value)
            sizes[axis] = wanted
    return Padded(value, tuple(sizes))


def matched(p: Bounds, x: Padded, wanted: dict[int, Size], problem: str = _UNEQUAL) -> Padded:
    """`x`, which must have these sizes along their axes."""
    for axis, size in wanted.items():
        if not is_same(x.shape[axis], size):
            a, b = number_of(x.shape[axis]), number_of(size)
            require(a == b, a, b, problem)
    return resized(p, x, tuple(wanted.get(k, size) for k, size in enumerate(x.shape)))


def resized(p: Bounds, x: Padded, shape: Sizes) -> Padded:
    """`x` in the capacities of a shape that is known to be its own."""
    value = x.value
    for axis, capacity in enumerate(p.capacities(shape)):
        value = with_capacity(value, axis, capacity)
    return Padded(value, shape)
