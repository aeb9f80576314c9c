"""Boolean masks. CuPy's `nonzero` would wait for the count all by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.ir import SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.flows import reachable
from pir.core.operation import Op, ancestors, erase, replace, users
from pir.core.program import Program
from pir.core.types import BOOL, tensor_type
from pir.core.value import Tensor, Value, handles
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing import Update
from pir.dialects.pd_op.reduction import Extreme, Reduction
from pir.dialects.pd_op.sizes import unravel
from pir.dialects.pd_op.subscript import OPERAND, entries


def lower_masks(program: Program) -> None:
    order = {op: number for number, op in enumerate(program.walk())}
    for nonzero in (op for op in order if op.definition is pd_op.nonzero):
        ops = sorted(reachable([nonzero], _users_of_dynamic), key=order.__getitem__)
        if (uncompacted := _Uncompacted(nonzero, ops[1:])).is_possible():
            uncompacted.rewrite()
        elif any(op.definition.is_loop for op in ancestors(nonzero)):
            _count_first(nonzero)


def _users_of_dynamic(op: Op) -> list[Op]:
    return [user for x in op.results if not tensor_type(x).is_static for user in users(x)]


def _flat_mask(nonzero: Op) -> Tensor:
    x = Value.of(nonzero.operands[0])
    return (x if x.dtype == BOOL else x != 0).reshape(-1)


def _count_first(nonzero: Op) -> None:
    """The count is then a size like any other, which can share a wait."""
    with Builder.before(nonzero), derived_from(nonzero):
        mask = _flat_mask(nonzero)
        found = pd_op.searchsorted(pd_op.cumsum(mask), pd_op.iota(mask.sum()), "right")
        replace(nonzero, [pd_op.stack(unravel(found, Value.of(nonzero.operands[0])), 1).ssa])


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
            mask = _flat_mask(self._nonzero)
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
