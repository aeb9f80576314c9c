"""Canonicalization: local rewrites to a simpler form, applied until none matches.

    %n = negative(%y)
    %s = add(%x, %n)    ->   %s = subtract(%x, %y)

They keep NaN, infinities and the sign of zero. Only the ops of gradients, `add_n` and
`absorbing_multiply`, may lose that sign.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.builder import derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import OpDef
from pir.core.ir.traits import Trait
from pir.core.ir.types import Shape
from pir.core.operation import Op, erase, move_before, ops_of, producer, replace_uses, terminator
from pir.core.program import Program
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.passes import register_pass
from pir.core.rewrite.pattern import rewrite
from pir.core.rewrite.terms import Rest, Var, op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Update
from pir.transforms.constants import Splat, fold_constants, splat_of

X, Y, OPERANDS = Var("x"), Var("y"), Rest("operands")
STATIC = X.where(lambda x: x.type.is_static, "have a static shape")


def _takes_scalars(definition: OpDef) -> bool:
    """Given a scalar, NumPy's `power` and `clip` take shortcuts that differ at -inf or -0.0."""
    is_exempt = definition.has_effect or definition in (pd_op.add_n, pd_op.pow, pd_op.clip)
    return definition.has(Trait.ELEMENTWISE) and not is_exempt


def _has_large_splat(operands: Sequence[Value]) -> bool:
    return any(x.ndim and splat_of(x.ssa) is not None for x in operands)


@rewrite(op(_takes_scalars)(OPERANDS.where(_has_large_splat)))
def use_scalars_for_splats(root: Op, operands: Sequence[Value]) -> Tensor:
    """Broadcasting spares an array full of one number."""
    splats = [splat_of(x.ssa) if x.ndim else None for x in operands]
    scalars = [x if s is None else pd_op.full((), s, x.dtype) for x, s in zip(operands, splats)]
    result = root.definition.build(*scalars, **root.attrs)
    like = Value.of(root.results[0])
    if result.type == like.type or not like.type.is_static:
        return result
    return pd_op.expand(result, like.shape)


@rewrite(op(lambda definition: definition in (pd_op.assign, pd_op.cast))(X))
def drop_copy(x: Value) -> Tensor:
    """Like the next, this applies only where it keeps the type, as every replacement must."""
    return x


@rewrite(op(lambda definition: definition in (pd_op.reshape, pd_op.expand))(STATIC))
def drop_same_shape(x: Value) -> Tensor:
    return x


@rewrite(op.reshape(op.reshape(STATIC).shared(), shape=Var("shape")))
def merge_reshapes(x: Value, shape: Shape) -> Tensor:
    return pd_op.reshape(x, shape)


@rewrite(op.transpose(op.transpose(X, perm=Var("inner")).shared(), perm=Var("outer")))
def merge_transposes(x: Value, inner: Sequence[int], outer: Sequence[int]) -> Tensor:
    return pd_op.transpose(x, [inner[axis] for axis in outer])


@rewrite(op.transpose(X, perm=Var().where(lambda perm: list(perm) == sorted(perm), "be sorted")))
def drop_identity_transpose(x: Value) -> Tensor:
    return x


@rewrite((X * 1).either_order())
def multiply_by_one(x: Value) -> Tensor:
    return x


@rewrite(op.scale(X, scale=Var("sign").where(lambda scale: abs(scale) == 1, "be 1 or -1"), bias=0))
def scale_by_sign(x: Value, sign: float) -> Tensor:
    return x if sign == 1 else -x


@rewrite(-(-X).shared())
def double_negation(x: Value) -> Tensor:
    return x


@rewrite((X + (-Y).shared()).either_order())
def add_negated(x: Value, y: Value) -> Tensor:
    return x - y


@rewrite(X - (-Y).shared())
def subtract_negated(x: Value, y: Value) -> Tensor:
    return x + y


_ORDINARY = Splat().where(lambda value: value != 0 and np.isfinite(value), "be finite and not 0")


@rewrite(op.absorbing_multiply(X, _ORDINARY).either_order())
def nothing_to_absorb(root: Op) -> Tensor:
    return pd_op.multiply(*handles(root.operands))


def _has_exact_inverse(divisor: Any) -> bool:
    is_in_range = not divisor.imag and 2**-14 <= abs(divisor) <= 2**14
    return bool(is_in_range and abs(math.frexp(divisor.real)[0]) == 0.5)


@rewrite(X / Splat("divisor").where(_has_exact_inverse))
def divide_by_power_of_two(x: Value, divisor: Any) -> Tensor:
    return x * (1 / float(divisor.real))


@rewrite(X ** Splat("exponent").where(lambda value: value in (1, 2, 3), "be 1, 2 or 3"))
def small_power(x: Value, exponent: Any) -> Tensor:
    return x if exponent == 1 else x * x if exponent == 2 else x * x * x


@rewrite(op.add_n(OPERANDS.where(lambda terms: len({x.type for x in terms}) == 1, "have one type")))
def accumulate_in_place(root: Op, operands: Sequence[Value]) -> Tensor:
    """The gradient of `x[i]` adds its row to the other terms, instead of to an array of zeros."""
    rows = [x.op for x in operands if x.op and _is_lone_row(x.op, root)]
    in_rows = set(rows)
    dense = [x for x in operands if x.op not in in_rows and not _is_zero(x.ssa)]
    if len(dense) == len(operands) > 1:
        return None
    dense = dense or [Value.of(rows[0].operands[0]) if rows else operands[0]]
    total = pd_op.add_n(dense) if len(dense) > 1 else dense[0]
    for row in rows:
        with derived_from(row):
            total = pd_op.index_add.build(total, *handles(row.operands[1:]), **row.attrs)
        erase(row)  # dead code elimination would keep it for its index check
    return total


def _is_lone_row(update: Op, total: Op) -> bool:
    """From an outer block, its index check would move to where it might not run."""
    return (
        update.definition is pd_op.index_add
        and update.parent is total.parent
        and update.results[0].get_user_of_unique_use() is total
        and _is_zero(update.operands[0])
    )


def _is_zero(x: SSAValue) -> bool:
    if (source := producer(x)) and source.definition is pd_op.expand_as:
        x = source.operands[0]
    return bool(splat_of(x) == 0)


@rewrite(op(lambda definition: isinstance(definition, Update))(STATIC, Y, OPERANDS))
def check_unused_update(root: Op, x: Value, y: Value, operands: Sequence[Value]) -> Tensor:
    """It is kept only for its index check, which needs no copy of `x`."""
    if root.results[0].first_use or not y.type.is_static:
        return None
    if not pd_op.index.build(pd_op.zeros_like(x), *operands, **root.attrs).type.is_static:
        return None
    return x


@rewrite(op.if_(Splat("holds")))
def constant_condition(root: Op, holds: bool) -> Tensor:
    block = root.blocks[0 if holds else 1]
    yielded = terminator(block).operands
    if tuple(x.type for x in yielded) != root.result_types:
        return None
    for inner in ops_of(block)[:-1]:
        move_before(inner, root)
    return handles(yielded)


@rewrite(op.while_(Splat().where(lambda holds: not holds, "be false"), OPERANDS))
def loop_that_never_runs(operands: Sequence[Value]) -> Tensor:
    return operands


@rewrite(op.while_(Var(), OPERANDS))
def forward_unchanged_variables(root: Op, operands: Sequence[Value]) -> Tensor:
    """A loop variable that keeps its value is read from outside; `dce` then drops it."""
    (body,) = root.blocks
    variables = zip(operands, body.args, terminator(body).operands[1:], root.results)
    stale = [
        (value, start.ssa)
        for start, arg, again, result in variables
        if again in (arg, start.ssa) and start.type == arg.type
        for value in (arg, result)
        if value.first_use
    ]
    for value, start_value in stale:
        replace_uses(value, start_value)
    return handles(root.results) if stale else None  # the loop stays, for its effects


@rewrite(op.stop_gradient(X))
def drop_stop_gradient(x: Value) -> Tensor:
    return x


CANONICAL = PatternSet(
    fold_constants,
    drop_copy,
    drop_same_shape,
    merge_reshapes,
    merge_transposes,
    drop_identity_transpose,
    multiply_by_one,
    scale_by_sign,
    double_negation,
    add_negated,
    subtract_negated,
    nothing_to_absorb,
    divide_by_power_of_two,
    small_power,
    accumulate_in_place,
    check_unused_update,
    constant_condition,
    loop_that_never_runs,
    forward_unchanged_variables,
    use_scalars_for_splats,
)
_FINAL = PatternSet(drop_stop_gradient) + CANONICAL


@register_pass
def canonicalize(program: Program, *, final: bool = False) -> int:
    """Fold constants and drop needless ops. `final` promises that no gradient is taken later."""
    return (_FINAL if final else CANONICAL)(program)
