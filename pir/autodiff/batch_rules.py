"""How families of ops run on all lanes at once, with the lanes along a new first axis.

A rule takes the op, its operands and a way to spread an operand over the lanes. It builds and
returns the results, or returns None to have the op run lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pir.core.operation import Op
from pir.core.types import DYNAMIC, INT64, tensor_type
from pir.core.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing import Update
from pir.dialects.pd_op.reduction import OverAxes
from pir.dialects.pd_op.subscript import OPERAND, entries, fill


class Lane(NamedTuple):
    """An operand, and whether it has the axis of lanes."""

    value: Value
    varies: bool

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.varies

    def aligned(self, ndim: int) -> Tensor:
        """So that it broadcasts, lane by lane, against a tensor of rank `ndim`."""
        if not self.varies or self.ndim == ndim:
            return self.value
        return pd_op.unsqueeze(self.value, range(1, 1 + ndim - self.ndim))


Spread = Callable[[Lane], Value]
BatchRule = Callable[[Op, Sequence[Lane], Spread], Any]


def rule_for(op: Op) -> BatchRule | None:
    definition = op.definition
    if definition is pd_op.add_n or isinstance(definition, OverAxes) or definition.name in _BY_AXIS:
        return _one_axis_further
    if definition.is_elementwise:
        return _elementwise
    return _update if isinstance(definition, Update) else _RULES.get(definition.name)


def _elementwise(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    ndim = tensor_type(op.results[0]).ndim
    return op.definition.build(*(x.aligned(ndim) for x in operands), **op.attrs)


def _one_axis_further(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    attrs = op.attrs
    if "axis" in attrs:
        axis = attrs["axis"]
        attrs["axis"] = axis + 1 if isinstance(axis, int) else [k + 1 for k in axis]
    return op.definition.build(*map(spread, operands), **attrs)


def _transpose(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    return pd_op.transpose(operands[0].value, [0, *(axis + 1 for axis in op.attrs["perm"])])


def _reshape(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    x = operands[0].value
    shape = (x.shape[0], *tensor_type(op.results[0]).shape)
    return pd_op.reshape(x, shape) if shape.count(DYNAMIC) <= (0 not in shape) else None


def _expand(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    shape = op.attrs["shape"]
    x = operands[0].aligned(len(shape))
    if x.shape[0] == DYNAMIC:
        return pd_op.where(pd_op.full(shape, True, "bool"), x, x)
    return pd_op.expand(x, (x.shape[0], *shape))


def _matmul(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    x, y = operands
    if not y.varies and y.ndim <= 2:
        return x.value @ y.value
    if not x.varies and x.ndim <= 2 and y.ndim == 1:
        return y.value @ x.value.T
    vectors = [axis for axis, side in ((-2, x), (-1, y)) if side.ndim == 1]
    x = Lane(pd_op.unsqueeze(x.value, -2), x.varies) if x.ndim == 1 else x
    y = Lane(pd_op.unsqueeze(y.value, -1), y.varies) if y.ndim == 1 else y
    ndim = max(x.ndim, y.ndim)
    product = x.aligned(ndim) @ y.aligned(ndim)
    return pd_op.squeeze(product, vectors) if vectors else product


def _subscript(key: str, x: Lane, indices: Sequence[Lane]) -> tuple[Any, ...] | None:
    """One that selects the same in each lane and leaves the lanes first, if there is one."""
    if not any(index.varies or index.ndim for index in indices):
        return (slice(None), *fill(key, [index.value for index in indices]))
    picks = [k for k, entry in enumerate(entries(key)) if entry == OPERAND or type(entry) is int]
    if picks != list(range(len(picks))) or entries(key).count(OPERAND) != len(indices):
        return None
    ndim = max(index.ndim for index in indices)
    subscript = fill(key, [index.aligned(ndim) for index in indices])
    if not x.varies:
        return subscript
    if x.value.shape[0] == DYNAMIC:
        return None
    lanes = pd_op.positions(pd_op.full(x.value.shape[:1], 0, INT64))
    return (Lane(lanes, True).aligned(ndim), *subscript)


def _index(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    x, *indices = operands
    subscript = _subscript(op.attrs["key"], x, indices)
    return None if subscript is None else x.value[subscript]


def _update(op: Op, operands: Sequence[Lane], spread: Spread) -> Tensor:
    target, value, *indices = operands
    x, key = Lane(spread(target), True), op.attrs["key"]
    subscript = _subscript(key, x, indices)
    if subscript is None:
        return None
    part = pd_op.index.infer(op.operands[0].type, *op.operand_types[2:], key=key)
    return op.definition(x.value, subscript, value.aligned(part.ndim))


_BY_AXIS = {
    f"pd_op.{name}"
    for name in (
        *("concat", "roll", "squeeze", "stack", "unsqueeze"),
        *("argmax", "argmin", "argsort", "cholesky", "cumprod", "cumsum", "recurrence", "sort"),
    )
}
_RULES: dict[str, BatchRule] = {
    "pd_op.transpose": _transpose,
    "pd_op.reshape": _reshape,
    "pd_op.expand": _expand,
    "pd_op.matmul": _matmul,
    "pd_op.slice": _index,
    "pd_op.index": _index,
}
