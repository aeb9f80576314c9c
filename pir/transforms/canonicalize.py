"""Local simplifications. Each keeps NaN, infinities and signed zero as they were."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xdsl.ir import Block

from pir.core.builder import Builder, derived_from, discard, transaction
from pir.core.definition import OpDef, unpack
from pir.core.operation import Op, erase, move_before, ops_of, replace, terminator
from pir.core.passes import register_pass
from pir.core.program import Program
from pir.core.value import Tensor, Value, handles
from pir.dialects import pd_op
from pir.transforms.constants import fold, splat_of

# Takes the op and its operands; builds and returns what replaces its results, or None to decline.
Rewrite: TypeAlias = Callable[..., Any]
_REWRITES: defaultdict[OpDef, list[Rewrite]] = defaultdict(list)


def rewrites(*definitions: OpDef) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        for definition in definitions:
            _REWRITES[definition].append(rewrite)
        return rewrite

    return register


@register_pass
def canonicalize(program: Program) -> None:
    _canonicalize(program.block)


def _canonicalize(block: Block) -> None:
    pending = ops_of(block)[::-1]
    while pending:
        op = pending.pop()
        for inner in op.blocks:
            _canonicalize(inner)
        if op.parent is not None:
            pending += reversed(_rewrite(op))


def _rewrite(op: Op) -> list[Op]:
    """Apply the first rewrite that fits, and return the ops that it built."""
    general = [use_scalars_for_splats] if op.definition.is_elementwise else []
    for rewrite in (fold_constants, *_REWRITES.get(op.definition, ()), *general):
        with Builder.before(op), derived_from(op), transaction() as built:
            found = rewrite(op, *handles(op.inputs))
        if found is not None and tuple(x.type for x in unpack(found)) == op.result_types:
            replace(op, [x.ssa for x in unpack(found)])
            return built
        discard(built)
    return []


def _made_by(x: Value, definition: OpDef) -> Op | None:
    return x.op if x.op is not None and x.op.definition is definition else None


def fold_constants(op: Op, *operands: Value) -> Sequence[Value] | None:
    return fold(op)


def use_scalars_for_splats(op: Op, *operands: Value) -> Tensor:
    """Broadcasting spares an array full of one number."""
    splats = [splat_of(x.ssa) if x.ndim else None for x in operands]
    if op.definition is pd_op.add_n or all(splat is None for splat in splats):
        return None
    scalars = [x if s is None else pd_op.full((), s, x.dtype) for x, s in zip(operands, splats)]
    result = op.definition.build(*scalars, **op.attrs)
    like = Value.of(op.results[0])
    return (
        result
        if result.type == like.type or not like.type.is_static
        else pd_op.expand(result, like.shape)
    )


@rewrites(pd_op.assign, pd_op.stop_gradient, pd_op.cast, pd_op.reshape, pd_op.expand)
def drop_identity(op: Op, x: Value) -> Tensor:
    """These do nothing if they keep the type, which the driver checks."""
    return x if x.type.is_static or op.definition.is_elementwise else None


@rewrites(pd_op.reshape)
def merge_reshapes(op: Op, x: Value) -> Tensor:
    inner = _made_by(x, pd_op.reshape)
    if inner is None or not x.type.is_static:
        return None
    return pd_op.reshape(Value.of(inner.operands[0]), **op.attrs)


@rewrites(pd_op.transpose)
def merge_transposes(op: Op, x: Value) -> Tensor:
    perm = op.attrs["perm"]
    if inner := _made_by(x, pd_op.transpose):
        return pd_op.transpose(Value.of(inner.operands[0]), [inner.attrs["perm"][k] for k in perm])
    return x if list(perm) == sorted(perm) else None


@rewrites(pd_op.multiply)
def multiply_by_one(op: Op, x: Value, y: Value) -> Tensor:
    return x if splat_of(y.ssa) == 1 else y if splat_of(x.ssa) == 1 else None


@rewrites(pd_op.absorbing_multiply)
def nothing_to_absorb(op: Op, x: Value, y: Value) -> Tensor:
    splats = (splat_of(x.ssa), splat_of(y.ssa))
    return x * y if any(s is not None and s != 0 and math.isfinite(s) for s in splats) else None


@rewrites(pd_op.divide)
def divide_by_power_of_two(op: Op, x: Value, y: Value) -> Tensor:
    divisor = splat_of(y.ssa)
    is_exact = (
        divisor is not None
        and 2**-14 <= abs(divisor) <= 2**14
        and abs(math.frexp(divisor)[0]) == 0.5
    )
    return x * (1 / float(divisor)) if is_exact else None


@rewrites(pd_op.pow)
def small_power(op: Op, x: Value, y: Value) -> Tensor:
    exponent = splat_of(y.ssa)
    if exponent is None or exponent not in (1, 2, 3):
        return None
    return x if exponent == 1 else x * x if exponent == 2 else x * x * x


@rewrites(pd_op.add_n)
def accumulate_in_place(op: Op, *terms: Value) -> Tensor:
    """The gradient of `x[i]` adds its row to the other terms, instead of to an array of zeros."""
    dense, rows = [], []
    for term in terms:
        update = _made_by(term, pd_op.index_add)
        if update and term.ssa.has_one_use() and splat_of(update.operands[0]) == 0:
            rows.append(update)
        elif splat_of(term.ssa) != 0:
            dense.append(term)
    if not all(term.type.is_static for term in terms) or len(dense) == len(terms) > 1:
        return None
    total = (
        pd_op.add_n(dense) if len(dense) > 1 else dense[0] if dense else pd_op.zeros_like(terms[0])
    )
    for row in rows:
        with derived_from(row):
            total = pd_op.index_add.build(total, *handles(row.operands[1:]), **row.attrs)
        erase(row)  # dead code elimination would keep it for its index check
    return total


@rewrites(pd_op.if_)
def constant_condition(op: Op, cond: Value) -> Tensor:
    taken = splat_of(cond.ssa)
    if taken is None:
        return None
    block = op.blocks[0 if taken else 1]
    yielded = terminator(block).operands
    if tuple(x.type for x in yielded) != op.result_types:
        return None
    for inner in ops_of(block)[:-1]:
        move_before(inner, op)
    return handles(yielded)


@rewrites(pd_op.while_)
def forward_unchanged_variables(op: Op, cond: Value, *starts: Value) -> None:
    """A loop variable that keeps its value is read from outside; `dce` then drops it."""
    (body,) = op.blocks
    for start, arg, again, result in zip(
        starts, body.args, terminator(body).operands[1:], op.results
    ):
        if (again is arg or again is start.ssa) and start.type == arg.type:
            arg.replace_all_uses_with(start.ssa)
            result.replace_all_uses_with(start.ssa)
