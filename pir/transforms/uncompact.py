"""`x[mask]` in a static shape, for a device that would have to be asked for the count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.core.builder import Builder, derived_from, is_for_gpu, state
from pir.core.definition import OpDef
from pir.core.expansion import expand
from pir.core.flows import reachable
from pir.core.operation import Op, erase, replace, users, walk
from pir.core.types import BOOL, tensor_type
from pir.core.value import Tensor, Value, handles
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing import Update
from pir.dialects.pd_op.reduction import Extreme, Reduction
from pir.dialects.pd_op.subscript import OPERAND, entries
from pir.transforms.cse import cse_block

_MOST_TAPED = 1 << 16  # elements; of a larger array, a tape takes only the rows that are selected


def uncompact(block: Block, most_elements: float = math.inf) -> None:
    """Rewrites each mask in `block`, at any depth, that can do without its count."""
    for mean in [op for op in walk(block) if op.definition is pd_op.mean]:
        if not tensor_type(mean.operands[0]).is_static:
            with Builder.before(mean), derived_from(mean):
                replace(mean, [expand(pd_op.mean, handles(mean.operands), mean.attrs)[0].ssa])
    order = {op: number for number, op in enumerate(walk(block))}
    for nonzero in (op for op in order if op.definition is pd_op.nonzero):
        dependent = sorted(reachable([nonzero], _users_of_dynamic), key=order.__getitem__)
        uncompacted = _Uncompacted(nonzero, dependent[1:])
        sizes = (tensor_type(op.operands[0]).size for op in dependent)
        if uncompacted.is_possible() and max(sizes) <= most_elements:
            uncompacted.rewrite()


def uncompact_for_gpu(traced: Sequence[Op]) -> None:
    """Ahead of `grad` and `vmap`, after which a mask would need its count.

    Only inside regions, since the caller may hold any other value. A user's rule may hold any.
    """
    if not (is_for_gpu() and state.may_speculate) or _holds(traced, pd_op.custom_vjp):
        return
    for block in (block for op in traced for block in op.blocks if _holds([op], pd_op.nonzero)):
        cse_block(block, {})  # `x.at[mask].set(x[mask])` has found the positions twice
        uncompact(block, _MOST_TAPED)


def _holds(ops: Sequence[Op], definition: OpDef) -> bool:
    return any(op.definition is definition for op in walk(ops))


def _users_of_dynamic(op: Op) -> list[Op]:
    return [user for x in op.results if not tensor_type(x).is_static for user in users(x)]


def flat_mask(nonzero: Op) -> Tensor:
    x = Value.of(nonzero.operands[0])
    return (x if x.dtype == BOOL else x != 0).reshape(-1)


def _column_of(op: Op) -> int | None:
    """The `k` if `op` is `found[:, k]`."""
    match entries(op.attrs["key"]) if op.definition is pd_op.slice else ():
        case (slice(start=None, stop=None, step=None), int(column)):
            return column
    return None


class _Uncompacted:
    """`x[mask]` needs no count if it only passes through elementwise ops to sums and updates.

    Those then work on all rows of `x`, and leave out the unwanted ones at the end.
    """

    def __init__(self, nonzero: Op, ops: Sequence[Op]) -> None:
        self._nonzero, self._mask_type = nonzero, tensor_type(nonzero.operands[0])
        self._columns = users(nonzero.results[0])
        self._ops = [op for op in ops if op not in self._columns]
        #: The values whose first axis runs over what the mask selects.
        self._rows = {x for op in self._ops for x in op.results if not tensor_type(x).is_static}

    def is_possible(self) -> bool:
        are_columns = None not in map(_column_of, self._columns)
        return self._mask_type.is_static and are_columns and all(map(self._fits, self._ops))

    def _fits(self, op: Op) -> bool:
        kind = op.definition
        if kind is pd_op.index:
            return self._takes_mask(op, op.operands[1:])
        if isinstance(kind, Update):
            rank = tensor_type(op.operands[0]).ndim - self._mask_type.ndim + 1
            return self._takes_mask(op, op.operands[2:]) and self._lines_up(op.operands[1], rank)
        if kind.is_elementwise and kind.is_built_in and not (kind.has_effect or kind.can_raise(op)):
            rank = tensor_type(op.results[0]).ndim
            return all(self._lines_up(x, rank) for x in op.operands)
        is_fold = isinstance(kind, Reduction) and not isinstance(kind, Extreme)  # raises if empty
        return (is_fold or kind is pd_op.numel) and op.operands[0] in self._rows

    def _takes_mask(self, op: Op, indices: Sequence[SSAValue]) -> bool:
        """Whether the subscript is just the mask, on axes of its shape."""
        x, ndim = tensor_type(op.operands[0]), self._mask_type.ndim
        columns = [_column_of(cast(Op, i.owner)) for i in indices if i.owner in self._columns]
        return (
            entries(op.attrs["key"]) == (OPERAND,) * ndim
            and columns == list(range(ndim))
            and x.is_static
            and x.shape[:ndim] == self._mask_type.shape
        )

    def _lines_up(self, x: SSAValue, rank: int) -> bool:
        kind = tensor_type(x)
        if x in self._rows:
            return kind.ndim == rank
        return kind.is_static and (kind.ndim < rank or kind.shape[: kind.ndim - rank + 1] == (1,))

    def rewrite(self) -> None:
        with Builder.before(self._nonzero), derived_from(self._nonzero):
            mask = flat_mask(self._nonzero)
        for op in self._ops:
            with Builder.before(op), derived_from(op):
                replace(op, [self._on_all_rows(op, mask).ssa])
        for op in (*self._columns, self._nonzero):
            erase(op)

    def _on_all_rows(self, op: Op, mask: Value) -> Tensor:
        kind, (x, *others) = op.definition, handles(op.operands)

        def where(a: Value, b: Tensor, rank: int) -> Tensor:
            return pd_op.where(mask.reshape(mask.size, *[1] * (rank - 1)), a, b)

        if kind is pd_op.index or isinstance(kind, Update):
            rows = x.reshape(mask.size, *x.shape[self._mask_type.ndim :])
            if not isinstance(kind, Update):
                return rows
            return where(kind.merge(rows, others[0]), rows, rows.ndim).reshape(x.shape)
        if kind.is_elementwise or 0 not in op.attrs["axis"]:
            return kind.rebuild([x, *others], op.attrs)
        if isinstance(kind, Reduction):
            return kind.build(where(x, kind.identity(x.dtype), x.ndim), **op.attrs)
        return mask.sum() * pd_op.numel(x, [axis for axis in op.attrs["axis"] if axis])
