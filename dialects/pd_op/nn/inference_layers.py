"""Layers that saved models hold as one op."""

from __future__ import annotations

from pir.core.building.value import Tensor
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.transcendental import sqrt
from pir.dialects.pd_op.indexing.take_and_tile import take
from pir.dialects.pd_op.shape.layout import unsqueeze
from pir.dialects.pd_op.support.promotion import convert, widened
from pir.dialects.pd_op.support.shape_rules import normalise_axis


def along_channels(vector: Tensor, x: Tensor, axis: int = 1) -> Tensor:
    """A number for each channel, in a shape that broadcasts against `x`."""
    after = x.ndim - 1 - normalise_axis(axis, x.ndim)
    return unsqueeze(vector, range(1, 1 + after)) if after else vector


class BatchNorm(Composite):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with given vectors along `axis`."""

    def expand(
        self,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        *,
        epsilon: float = 1e-5,
        axis: int = 1,
    ) -> Tensor:
        if x.dtype.kind != "f" or any(v.ndim != 1 for v in (mean, variance, scale, bias)):
            raise Error("it takes a float tensor and four vectors")
        factor = scale / sqrt(widened(variance) + epsilon)
        mean, factor, bias = (along_channels(v, x, axis) for v in (mean, factor, bias))
        return convert((widened(x) - mean) * factor + bias, x.dtype)


class Embedding(Composite):
    """The row of `weight` for each of `ids`, and zeros for an id that is `padding_idx`."""

    def expand(self, ids: Tensor, weight: Tensor, *, padding_idx: int | None = None) -> Tensor:
        if weight.ndim != 2:
            raise Error("the weight must be a matrix")
        rows = take(weight, ids, 0)
        if padding_idx is None:
            return rows
        return where(unsqueeze(ids == padding_idx, -1), 0, rows)


batch_norm = BatchNorm("pd_op.batch_norm")
embedding = Embedding("pd_op.embedding")
