"""The fully connected layer, and the loss of a classifier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.registry import lookup
from pir.core.ir.types import INT64, DType, Shape
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.arithmetic import absorbing_multiply, add
from pir.dialects.pd_op.elementwise.base import Check
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.linalg.products import matmul
from pir.dialects.pd_op.nn.normalisation import log_softmax, softmax
from pir.dialects.pd_op.reduction.reductions import numel, sum
from pir.dialects.pd_op.shape.layout import check_sizes, unsqueeze
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert, floating
from pir.dialects.pd_op.support.shape_rules import normalise_axis, shapes_agree

_LABELS_DIFFER = "the labels do not have the sizes of the logits"


@array_function
def fc(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    activation: str | Callable[[Tensor], Tensor] | None = "sigmoid",
) -> Tensor:
    """`activation(x @ weight + bias)`, built as those ops: an op's name, a function, or None."""
    out = matmul(x, weight)
    if bias is not None:
        out = add(out, bias)
    if isinstance(activation, str):
        activation = lookup(f"pd_op.{activation}")
    return out if activation is None else activation(out)


class CheckLabel(Check):
    """`label` as it is. One that is not from 0 to `classes - 1` raises `IndexError`."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return [INT64] * 3

    def error(self) -> Error:
        return OutOfRangeError("a label is negative, or not less than the number of classes")

    def scalar(self, m: Namespace, label: Operand, classes: Operand) -> Operand:
        m.require((label >= 0) & (label < classes), self.error)
        return label


class CrossEntropy(Composite):
    """The loss of each example, from `logits` whose classes lie along `axis`.

    Integer `labels` name one class each, and lack that axis. Float ones are probabilities.
    """

    def __call__(self, logits: Tensor, labels: Tensor, axis: int = -1) -> Tensor:
        logits, labels = floating(as_tensor(logits)), as_tensor(labels)
        axis = normalise_axis(axis, logits.ndim)
        if labels.dtype.kind != "f":
            return self.build(logits, convert(labels, INT64), axis=axis)
        _require_shape(labels, logits.shape, "probabilities")
        labels = check_sizes(labels, logits, None, _LABELS_DIFFER)
        return -sum(absorbing_multiply(labels, log_softmax(logits, axis)), axis)

    def _is_label(self, logits: Tensor, labels: Tensor, axis: int) -> Tensor:
        examples = [k for k in range(logits.ndim) if k != axis]
        labels = check_sizes(unsqueeze(labels, axis), logits, examples, _LABELS_DIFFER)
        return coordinates(logits, axis) == labels

    def expand(self, logits: Tensor, labels: Tensor, *, axis: int) -> Tensor:
        _require_shape(labels, logits.shape[:axis] + logits.shape[axis + 1 :], "integer labels")
        is_label = self._is_label(logits, check_label(labels, numel(logits, axis)), axis)
        return sum(where(is_label, -log_softmax(logits, axis), 0), axis)

    def vjp(self, grad: Value, logits: Value, labels: Value, *, axis: int) -> Any:
        slope = softmax(logits, axis) - self._is_label(logits, labels, axis)
        return unsqueeze(grad, axis) * slope, None

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return unsqueeze(live, op.attrs["axis"]), None

    def needs_mask(self, op: Op) -> bool:
        return True


def _require_shape(labels: Tensor, shape: Shape, what: str) -> None:
    if not shapes_agree(labels.shape, shape):
        raise Error(f"{what} must have shape {list(shape)}, not {list(labels.shape)}")


check_label = CheckLabel("pd_op.check_label")
cross_entropy = CrossEntropy("pd_op.cross_entropy")
