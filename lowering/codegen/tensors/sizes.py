"""Sizes, which are ints or else registers that get their values at run time.

Whatever decides correctness goes by the symbols alone. Cost models use an estimate.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.lowering.codegen.llvm.affine import Affine, all_terms, as_vector, bounds_of, exact_quotient
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector

Size: TypeAlias = Any  # an int or an `Affine`
Shape: TypeAlias = tuple[Size, ...]

#: The estimates: for a size that is new in each iteration of a loop, and for any other.
SHORT, LONG = 64, 1 << 16


def are_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_within(size: Size, limit: int) -> bool:
    """Whether it is a constant, and at most `limit`."""
    return isinstance(size, int) and size <= limit


def new_size(register: Vector, assumed: int, most: int | None = None) -> Size:
    """`register` is not negative."""
    register.fn.estimates.setdefault(register.name, assumed)
    if most is not None:
        register.fn.bounds[register.name] = 0, most
    return Affine.of(register)


def filled(kind: TensorType, sizes: Any) -> Shape:
    """The shape of `kind`, with one of `sizes` in each dynamic place."""
    given = iter(sizes)
    return tuple(next(given) if size == DYNAMIC else size for size in kind.shape)


def dynamic_in(kind: TensorType, shape: Shape) -> list[Size]:
    """The inverse of `filled`."""
    return [size for size, declared in zip(shape, kind.shape) if declared == DYNAMIC]


def estimate(size: Size) -> int:
    if isinstance(size, int):
        return size
    terms = (
        factor * math.prod(x.fn.estimates.get(x.name, SHORT) for x in monomial)
        for monomial, factor in all_terms(size).items()
    )
    return max(sum(terms), 2)


def estimated(declared: Shape) -> Shape:
    """For the shape of a type, where the registers are not at hand."""
    return tuple(LONG if size == DYNAMIC else size for size in declared)


def most(fn: Function, size: Size) -> int | None:
    bounds = bounds_of(fn, size)
    return None if bounds is None else bounds[1]


def is_at_least(a: Size, b: Size) -> bool:
    """Whether the symbols show it. A size counts as 1 or more: at 0 there is nothing to access."""
    if isinstance(difference := a - b, int):
        return difference >= 0
    is_growing = all(
        factor > 0 and all(x.name in x.fn.estimates for x in monomial)
        for monomial, factor in difference.terms.items()
    )
    return is_growing and sum(all_terms(difference).values()) >= 0


def divided(fn: Function, size: Size, divisor: int) -> tuple[Size, Size]:
    """As `divmod`."""
    if isinstance(size, int):
        return divmod(size, divisor)
    if (exact := exact_quotient(size, divisor)) is not None:
        return exact, 0
    total, limit = as_vector(fn, size), most(fn, size)
    whole = total.like(f"udiv {total}, {divisor}")
    return (
        new_size(whole, max(estimate(size) // divisor, 2), limit and limit // divisor),
        new_size(total - whole * divisor, divisor, divisor - 1),
    )


def bit_length(fn: Function, size: Size) -> Size:
    if isinstance(size, int):
        return size.bit_length()
    zeros = fn.call("i64", "llvm.ctlz.i64", ("i64", as_vector(fn, size).name), ("i1", "false"))
    return new_size(64 - Vector(fn, zeros, INT64), estimate(size).bit_length(), 64)


def last_block(fn: Function, size: Size, step: int) -> tuple[Size, Size]:
    """For a positive run-time `size`: how many blocks of `step` come before the last, and its size.

    The last block is never empty, so that no branch depends on what is left over.
    """
    before, rest = divided(fn, size - 1, step)
    return before, rest + 1
