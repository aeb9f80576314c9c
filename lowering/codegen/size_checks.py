"""Run-time sizes that an op needs to be equal, or to broadcast.

After a check, one symbol stands for both sizes, so that loops over either can fuse.

A size that turns out to be 1 broadcasts. Strides that allow for that cost a gather for each load,
so code first speculates that it does not happen. If it does, `Deoptimise` ends the run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import zip_longest
from typing import Any, TypeVar, cast

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import FLOAT64, INT64, MAX_ELEMENTS, TensorType, format_types
from pir.core.operation import Op, loop_around
from pir.lowering.codegen.host import raise_if
from pir.lowering.codegen.llvm.affine import Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector, select
from pir.lowering.codegen.tensors.sizes import (
    LONG,
    SHORT,
    Shape,
    Size,
    bit_length,
    divided,
    estimate,
    new_size,
)
from pir.lowering.codegen.tensors.tensor import Tensor

T = TypeVar("T")


class Deoptimise(Exception):
    """The run must be repeated by code that does not speculate."""


def _deoptimise(number: int) -> Error:
    raise Deoptimise


class SizeChecks:
    def __init__(self, fn: Function, may_speculate: bool) -> None:
        self._fn, self._may_speculate = fn, may_speculate
        self.has_speculated = False
        #: Those of the current op, for its errors.
        self.operands: Sequence[Tensor] = ()
        # What holds from here to the end of the current loop body or branch.
        self._equal: dict[Size, Size] = {}
        self._computed: dict[Hashable, Any] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._equal, self._computed
        self._equal, self._computed = dict(self._equal), dict(self._computed)
        yield
        self._equal, self._computed = outer

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Value numbering, so that a size that is computed twice has one symbol."""
        if key not in self._computed:
            self._computed[key] = compute()
        return cast(T, self._computed[key])

    def canonical(self, shape: Shape) -> Shape:
        return tuple(map(self._symbol, shape)) if self._equal else shape

    def _symbol(self, size: Size) -> Size:
        while size in self._equal:
            size = self._equal[size]
        return size

    def new(self, count: Vector, like: Size = None, within: Size = None) -> Size:
        """`count`, or 0 if it is negative. It is estimated `like` another, or `within` one."""
        if count.name in self._fn.estimates:
            return self._symbol(new_size(count, SHORT))
        usual = SHORT if loop_around(cast(Op, self._fn.op)) else LONG
        estimated = min(usual, estimate(usual if within is None else within))
        estimated = max(estimated if like is None else estimate(like), SHORT)
        count = count.astype(INT64)
        return self._symbol(
            self.once(count.name, lambda: new_size(select(count < 0, 0, count), estimated))
        )

    def require(self, holds: Vector | bool) -> None:
        """Otherwise the op raises what it would if its operands had static shapes."""
        if holds is True:
            return
        op, types = cast(Op, self._fn.op), [(x.ndim, x.dtype) for x in self.operands]

        def error(*sizes: int) -> Error:
            given = iter(sizes)
            found = [TensorType([next(given) for _ in range(n)], dtype) for n, dtype in types]
            try:
                op.definition.result_types(found, op.attrs)
            except Error as reported:
                return reported
            return Error("the sizes of its operands do not fit", f"received {format_types(found)}")

        fails = "true" if holds is False else (~holds).name
        raise_if(self._fn, fails, error, *(size for x in self.operands for size in x.shape))

    def _are_equal(self, a: Size, b: Size) -> Vector:
        same: Vector = as_vector(self._fn, a) == as_vector(self._fn, b)
        return same

    def _unify(self, a: Size, b: Size) -> Size:
        """A constant stands for both, or else the first."""
        kept, dropped = (b, a) if isinstance(b, int) else (a, b)
        if not isinstance(dropped, int):
            self._equal[dropped] = kept
        return kept

    def equal(self, *sizes: Size) -> Size:
        def both(a: Size, b: Size) -> Size:
            if (a := self._symbol(a)) == (b := self._symbol(b)):
                return a
            self.require(self._are_equal(a, b))
            return self._unify(a, b)

        return reduce(both, sizes)

    def quotient(self, size: Size, divisor: int) -> Size:
        whole, rest = divided(self._fn, size, divisor)
        self.equal(0, rest)
        return whole

    def bit_length(self, size: Size) -> Size:
        return bit_length(self._fn, size)

    def _speculate(self, a: Size, b: Size) -> Size:
        self.has_speculated = True
        self._fn.raise_if((~self._are_equal(a, b)).name, _deoptimise)
        return self._unify(a, b)

    def broadcast(self, *shapes: Shape) -> Shape:
        by_axis = zip_longest(*map(reversed, shapes), fillvalue=1)
        return self.canonical(tuple(reduce(self._broadcast, sizes) for sizes in by_axis)[::-1])

    def _broadcast(self, a: Size, b: Size) -> Size:
        if (a := self._symbol(a)) == (b := self._symbol(b)) or 1 in (a, b):
            return b if a == 1 else a
        if isinstance(a, int) or isinstance(b, int):
            size, target = (b, a) if isinstance(a, int) else (a, b)
            self.broadcasts_to((size,), (target,))
            return target
        if self._may_speculate:
            return self._speculate(a, b)

        def either() -> Size:
            is_one = self._are_equal(a, 1)
            self.require(self._are_equal(a, b) | is_one | self._are_equal(b, 1))
            size = select(is_one, as_vector(self._fn, b), as_vector(self._fn, a))
            return new_size(size, max(estimate(a), estimate(b)))

        return self.once((a, b), either)

    def broadcasts_to(self, shape: Shape, target: Shape) -> Shape:
        """Gives the `target`, once it is checked."""
        for size, wanted in zip(reversed(shape), reversed(target)):
            size, wanted = self._symbol(size), self._symbol(wanted)
            if size in (1, wanted):
                continue
            if isinstance(size, int) or wanted == 1:
                self.equal(wanted, size)
            elif self._may_speculate:
                self._speculate(wanted, size)
            else:
                self.require(self._are_equal(size, wanted) | self._are_equal(size, 1))
        return self.canonical(target)

    def require_within_limit(self, shape: Shape) -> None:
        """So that no offset overflows. As for static shapes, a size of 0 does not count."""
        fn, sizes = self._fn, [size for size in shape if not isinstance(size, int)]
        limit = MAX_ELEMENTS // math.prod(n for n in shape if isinstance(n, int) and n)
        counts: list[Any] = [as_vector(fn, size) for size in sizes]
        if len(counts) > 1:
            counts = [select(x == 0, 1, x).astype(FLOAT64) for x in counts]

        def error(*found: Position) -> Error:
            return Error(f"shape {list(found)} is past the limit of 2**56 elements")

        if counts:
            raise_if(fn, (math.prod(counts[1:], start=counts[0]) > limit).name, error, *shape)
