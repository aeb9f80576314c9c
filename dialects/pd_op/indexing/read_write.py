"""Reading and updating the part of a tensor that a NumPy subscript selects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import (
    Attrs,
    Emitter,
    Namespace,
    NativeTensor,
    OpDef,
    Operand,
    Rule,
)
from pir.core.definition.emitter import SizedType
from pir.core.definition.op_def import SafeOperands
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, INT64, Array, Shape, TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.fixed_size_slices import as_window
from pir.dialects.pd_op.indexing.masks import as_condition, as_entries, without_masks
from pir.dialects.pd_op.indexing.native_subscripts import NativeSelection
from pir.dialects.pd_op.indexing.subscript_analysis import Pick, Run, Selection
from pir.dialects.pd_op.indexing.subscript_encoding import (
    encode,
    entries,
    fill,
    for_numpy,
    with_axes,
)
from pir.dialects.pd_op.reduction.reductions import numel, reduce_as
from pir.dialects.pd_op.shape.creation import full_like, positions, zeros_like
from pir.dialects.pd_op.shape.layout import View, reshape_as, transpose, unsqueeze
from pir.dialects.pd_op.shape.ranges import iota
from pir.dialects.pd_op.support.batching import Batched
from pir.dialects.pd_op.support.promotion import as_operand, common_dtype, convert, kind_of
from pir.dialects.pd_op.support.shape_rules import (
    require_broadcasts_to,
    require_one_dtype,
)


def _resolved(entries: Sequence[Any], x: Tensor) -> list[Any]:
    """A user's subscript in the terms of a key. Rules that build an op again skip this step."""
    return [as_window(entry) or entry for entry in without_masks(entries, x)]


def _picks_from_dynamic_axis(op: Op) -> bool:
    """If so, only the running program can tell whether that integer is in range."""
    shape = tensor_type(op.operands[0]).shape
    parts = with_axes(entries(op.attrs["key"]), len(shape)) if DYNAMIC in shape else ()
    return any(isinstance(part, int) and shape[axis] == DYNAMIC for part, axis in parts)


def _batched_subscript(
    key: str, x: Batched, indices: Sequence[Batched]
) -> tuple[tuple[Any, ...], list[int]]:
    """A subscript for the whole batch, and the transpose that then puts the batch axis first."""
    own = Selection(key, (DYNAMIC,) * x.ndim, [i.type for i in indices])
    rank, position = len(own.array_shape), own.array_position
    subscript = fill(key, [i.aligned(rank) for i in indices])
    axes = list(range(len(own.shape) + 1))
    if not any(i.varies for i in indices):
        subscript, batch_axis = (np.s_[:], *subscript), 0 if own.arrays_stay else rank
    elif not x.varies:
        batch_axis = position
    else:  # an index array for the batch axis moves the axes of the other arrays to the front
        subscript, batch_axis = (Batched.of(iota(numel(x.value, 0))).aligned(rank), *subscript), 0
        axes[1 : 1 + rank + position] = axes[1 + rank : 1 + rank + position] + axes[1 : 1 + rank]
    return subscript, [axes.pop(batch_axis), *axes]


class Subscripted(OpDef):
    """An op whose last operands are the run-time values of its subscript."""

    def safe_operands(self, op: Op) -> SafeOperands | None:
        """Zero is in range unless an axis is empty, or shorter than its window."""
        for read, size in zip(selection_of(op).reads, tensor_type(op.operands[0]).shape):
            window = read.window if isinstance(read, Run) else None
            if (isinstance(read, Pick) and not size) or (window and not window.fits(0, size)):
                return None
        return dict.fromkeys(index_operands(op), lambda: 0)


class Slice(View):
    """`x[key]` for a key of constants: integers, slices, None and `...`."""

    traits = {Trait.SELECTS}

    def __call__(self, x: Tensor, subscript: Any) -> Tensor:
        return index(x, subscript)

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return index(operands[0], entries(attrs["key"]))

    def infer(self, x: TensorType, *, key: str) -> TensorType:
        return x.with_shape(Selection(key, x.shape, ()).shape)

    def can_raise(self, op: Op) -> bool:
        return _picks_from_dynamic_axis(op)

    def kernel(self, xp: Namespace, x: Array, *, key: str) -> Tensor:
        return x[entries(key)]

    def bound_kernel(self, xp: Namespace, attrs: Attrs) -> Callable[..., Any]:
        return itemgetter(entries(attrs["key"]))

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        return index.native_shape(g, x, **attrs)

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, **attrs: Any) -> NativeTensor:
        return index.native(g, result, x, **attrs)

    def vjp(self, grad: Value, x: Value, *, key: str) -> Tensor:
        return index_add(zeros_like(x, grad.dtype), entries(key), grad)

    def vmap(self, x: Batched, *, key: str) -> Tensor:
        return index.vmap(x, key=key)


class Index(Subscripted):
    """`x[subscript]`, by NumPy's rules. An index or a window out of range raises `IndexError`."""

    traits = {
        Trait.CAN_RAISE,
        Trait.CHEAP,
        Trait.FUSABLE,
        Trait.LINEAR,
        Trait.MOVES_ELEMENTS,
        Trait.REREADS_OPERANDS,
        Trait.SELECTS,
    }

    def __call__(self, x: Tensor, subscript: Any) -> Tensor:
        x = as_tensor(x)
        return self.select(x, _resolved(as_entries(subscript), x))

    def select(self, x: Tensor, subscript: Sequence[Any]) -> Tensor:
        key, indices = encode(subscript, x.shape)
        return self.build(x, *indices, key=key) if indices else slice.build(x, key=key)

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return self.select(operands[0], fill(attrs["key"], operands[1:]))

    def infer(self, x: TensorType, *indices: TensorType, key: str) -> TensorType:
        return x.with_shape(Selection(key, x.shape, indices).shape)

    def kernel(self, xp: Namespace, x: Array, *indices: Array, key: str) -> Tensor:
        part = x[for_numpy(key, indices, x.shape)]
        return part if part.base is None else part.copy()  # `x` may be updated in place later

    def native_shape(self, g: Emitter, x: NativeTensor, *indices: NativeTensor, key: str) -> Shape:
        return NativeSelection(g, key, x, indices).shape

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *indices: NativeTensor, key: str
    ) -> NativeTensor:
        (selection := NativeSelection(g, key, x, indices)).check_indices()
        if selection.array_shape:
            return g.formula(result, lambda index: x.load(selection.locate(index)), x, *indices)
        return x.view(result.shape, selection.locate)

    def vjp(self, grad: Value, x: Value, *indices: Value, key: str) -> Tensor:
        return index_add.update(zeros_like(x, grad.dtype), fill(key, indices), grad)

    def vmap(self, x: Batched, *indices: Batched, key: str) -> Tensor:
        subscript, order = _batched_subscript(key, x, indices)
        part = self.select(x.value, subscript)
        return part if order == sorted(order) else transpose(part, order)


class Update(Subscripted):
    """`x` with the part that a subscript selects changed by `value`, which is broadcast to it.

    Declare `write(xp, x, subscript, value)` for arrays, and `merge(old, new)` for one element.
    """

    traits = {Trait.ANY_LAYOUT, Trait.LINEAR, Trait.MOVES_ELEMENTS, Trait.UPDATE}
    write: Rule
    merge: Rule

    def __call__(self, x: Tensor, subscript: Any, value: Tensor) -> Tensor:
        x, value = as_tensor(x), as_operand(value)
        if not np.can_cast(common_dtype(x, value), x.dtype, "same_kind"):
            raise Error(
                f"writing {np.dtype(kind_of(value))} into {x.dtype} would lose information",
                hint="convert one of them with astype",
            )
        parts, value = as_entries(subscript), convert(value, x.dtype)
        if (condition := as_condition(parts, x, value)) is None:
            return self.update(x, _resolved(parts, x), value)
        require_broadcasts_to(value.shape, x.shape)
        return reshape_as(where(condition, self.merge(x, value), x), x)

    def update(self, x: Tensor, subscript: Sequence[Any], value: Tensor) -> Tensor:
        key, indices = encode(subscript, x.shape)
        return self.build(x, convert(value, x.dtype), *indices, key=key)

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return self.update(operands[0], fill(attrs["key"], operands[2:]), operands[1])

    def infer(self, x: TensorType, value: TensorType, *indices: TensorType, key: str) -> TensorType:
        require_one_dtype(x, value)
        require_broadcasts_to(value.shape, Selection(key, x.shape, indices).shape)
        return x

    def can_raise(self, op: Op) -> bool:
        return len(op.operands) > 2 or _picks_from_dynamic_axis(op)

    def kernel(
        self,
        xp: Namespace,
        x: Array,
        value: Array,
        *indices: Array,
        key: str,
        inplace: bool = False,
    ) -> Tensor:
        out = x if inplace else xp.array(x, order="C")
        self.write(xp, out, for_numpy(key, indices, x.shape), value)
        return out

    def native_shape(self, g: Emitter, x: NativeTensor, *others: NativeTensor, key: str) -> Shape:
        return x.shape

    def native(
        self,
        g: Emitter,
        result: TensorType,
        x: NativeTensor,
        value: NativeTensor,
        *indices: NativeTensor,
        key: str,
    ) -> NativeTensor:
        (selection := NativeSelection(g, key, x, indices)).check_indices()
        value = g.broadcast_to(value, selection.shape)
        g.copy(out := g.output(), x)
        if not out.size:  # any index into an empty axis has raised by now
            return out
        if not selection.array_shape:
            part, kind = out.view(value.shape, selection.locate), SizedType(value.shape, x.dtype)
            g.copy(part, g.map(kind, lambda m, old, new: self.merge(old, new), part, value))
            return out

        def update(index: Sequence[Operand]) -> None:
            target = selection.locate(index)
            out.store(target, self.merge(out.load(target), value.load(index)))

        g.each(value.shape, update, None if selection.ends_in_arrays else x.dtype)
        return out

    def vmap(self, x: Batched, value: Batched, *indices: Batched, key: str) -> Tensor:
        return self.for_batch(Batched.of(x.stacked()), value, *indices, key=key)

    def for_batch(self, x: Batched, value: Batched, *indices: Batched, key: str) -> Tensor:
        """If `x` does not vary, all batch elements update it, each at its own `indices`."""
        subscript, order = _batched_subscript(key, x, indices)
        part = value.aligned(len(order) - 1)
        if order != sorted(order):
            part = unsqueeze(part, range(len(order) - part.ndim))
            part = transpose(part, [order.index(axis) for axis in range(len(order))])
        return self.update(x.value, subscript, part)


class IndexPut(Update):
    """A copy of `x` after `x[subscript] = value`. Where an index repeats, the last one wins."""

    traits = {Trait.SELECTS}

    def write(self, xp: Namespace, x: Array, subscript: Any, value: Array) -> None:
        x[subscript] = value

    def merge(self, old: Operand, new: Operand) -> Operand:
        return new

    def vjp(self, grad: Value, value: Value, *indices: Value, key: str) -> Any:
        subscript = fill(key, indices)
        written = index.select(grad, subscript)
        if any(i.ndim for i in indices):
            writer = positions(written)
            last_writer = self.update(full_like(grad, -1, INT64), subscript, writer)
            is_last = index.select(last_writer, subscript) == writer
            written = where(is_last, written, convert(0, grad.dtype))
        value_grad = reduce_as(written, value)  # first, so that `grad` can be updated in place
        return self.update(grad, subscript, 0), value_grad


class IndexAdd(Update):
    """A copy of `x` after `x[subscript] += value`. An index that repeats adds each time."""

    def write(self, xp: Namespace, x: Array, subscript: Any, value: Array) -> None:
        if any(getattr(entry, "ndim", 0) for entry in subscript):
            xp.add.at(x, subscript, value)
        else:
            x[subscript] += value

    def merge(self, old: Operand, new: Operand) -> Operand:
        return old + new

    def vjp(self, grad: Value, value: Value, *indices: Value, key: str) -> Any:
        return grad, reduce_as(index.select(grad, fill(key, indices)), value)


def index_operands(op: Op) -> Sequence[int]:
    """The positions of the run-time values in the subscript of `op`, if it has one."""
    if not isinstance(op.definition, Subscripted):
        return ()
    return range(2 if op.has(Trait.UPDATE) else 1, len(op.operands))


def indices_of(op: Op) -> list[SSAValue]:
    return [op.operands[k] for k in index_operands(op)]


def selection_of(op: Op) -> Selection:
    """What the subscript of `op` selects."""
    indices = list(map(tensor_type, indices_of(op)))
    return Selection(op.attrs["key"], tensor_type(op.operands[0]).shape, indices)


slice = Slice("pd_op.slice")
index = Index("pd_op.index")
index_put = IndexPut("pd_op.index_put")
index_add = IndexAdd("pd_op.index_add")
